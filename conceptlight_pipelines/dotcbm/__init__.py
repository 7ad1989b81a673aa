"""The settings and stages of DOT-CBM."""
