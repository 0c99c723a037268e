"""The detection library: flows in, scored flows and incidents out."""
