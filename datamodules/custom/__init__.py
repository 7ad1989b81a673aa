"""The user's own images: class folders, label tables, and datasets that list themselves."""
