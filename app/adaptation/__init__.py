"""Fitting models to the site: adaptation, retraining from verdicts, the alert budget and drift."""
