"""What is known about each address."""
