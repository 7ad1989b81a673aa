"""Recognising one photo in two files, although it was resized, recompressed, brightened, mirrored or cropped."""
