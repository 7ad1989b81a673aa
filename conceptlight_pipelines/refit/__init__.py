"""Fitting again with corrections: what is kept of the earlier run, and what is changed."""
