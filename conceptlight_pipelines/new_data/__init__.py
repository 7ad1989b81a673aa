"""A finished model on labelled images that may not be its run's own."""
