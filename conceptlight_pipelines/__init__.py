"""The engine behind `conceptlight.fit` and the commands: settings, stages, the run folder and reporting."""
