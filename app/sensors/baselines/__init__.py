"""The baselines that a sensor learns of its own site, unasked."""
