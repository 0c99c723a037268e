"""Threat lists: adding and refreshing them, and matching new entries against stored traffic."""
