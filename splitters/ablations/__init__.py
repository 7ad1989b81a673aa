"""The variants of MonoQPM in the paper's table 5 and figures 11 and 12."""
