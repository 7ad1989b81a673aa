"""Measurements on real data. docs/background/results.md has their commands and figures."""
