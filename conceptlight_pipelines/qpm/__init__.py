"""The settings and stages of QPM and MonoQPM."""
