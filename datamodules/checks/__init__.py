"""Reading every file once, and what can be wrong with a dataset."""
