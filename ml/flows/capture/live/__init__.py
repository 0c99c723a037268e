"""Live capture from a network interface."""
