"""Measurements on real data. docs/results.md has their commands and figures."""
