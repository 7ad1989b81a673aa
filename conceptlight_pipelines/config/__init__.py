"""From config files and overrides to typed settings."""
