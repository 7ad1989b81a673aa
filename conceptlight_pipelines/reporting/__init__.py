"""What a run shows: its final tables, its report and its W&B log."""
