"""DOT-CBM on plain tensors: concept sets, the model, and how well its heatmaps find parts."""
