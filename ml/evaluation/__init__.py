"""How good a model is, and where its thresholds lie."""
