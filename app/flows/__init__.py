"""One scored flow: its fields and its page."""
