"""Frozen image and text encoders, each kind behind one small interface."""

import conceptlight._timm_without_wandb  # noqa: F401
