"""Running studies, reading and exporting their results, and comparing models."""
