"""A trained model: its recipe, options, thresholds, file format and scorer."""
