"""Detectors that judge what hosts do, with no model and no labels."""
