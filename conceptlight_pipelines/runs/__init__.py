"""Run folders while the engine works on them: claiming one, opening a finished one, and sweeps of many."""
