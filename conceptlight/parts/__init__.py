"""The parts of an object."""
