"""QPM and MonoQPM: the model, its losses, its concepts and their measures."""
