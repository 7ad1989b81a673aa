"""The readers of published datasets, one file each."""
