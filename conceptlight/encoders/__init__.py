"""Frozen image and text encoders, each kind behind one small interface."""
