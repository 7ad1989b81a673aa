"""Reading and writing images, files and users' text."""
