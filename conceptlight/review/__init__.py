"""Which images a model's owner should look at."""
