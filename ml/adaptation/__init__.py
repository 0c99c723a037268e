"""Fitting a trained model to one network. Every step gives a new model, and leaves the one it was given as it was."""
