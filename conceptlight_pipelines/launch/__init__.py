"""The processes of a run: Trainers, ranks, signals and what reaches the terminal."""
