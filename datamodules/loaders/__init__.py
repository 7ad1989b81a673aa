"""From a catalog to batches: of images, of a frozen encoder's tokens, or of vectors."""
