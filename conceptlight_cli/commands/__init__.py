"""One file for each command. Its `run(args, signals)` reads the options, has the work done, and prints."""
