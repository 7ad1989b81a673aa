"""Using a stored model: loading, predicting, explaining, calibrating and exporting."""
