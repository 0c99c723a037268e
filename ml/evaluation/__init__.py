"""Measurements of models and data: metrics, drift and dataset profiles."""
