"""Scored flows: lists of them, and one flow with its explanations and packets."""
