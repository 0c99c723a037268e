"""Threat lists: reading them, and matching their entries against flows and events."""
