"""What a model's owner wants changed, and what a refit keeps of the runs before it."""
