"""The options that several commands share, and those that take a file of their own."""
