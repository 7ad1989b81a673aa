"""The page of `inspect`, and its server."""
