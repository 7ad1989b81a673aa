"""What a finished run found, as figures and as one page."""
