"""Tables and heatmaps over several finished runs."""
