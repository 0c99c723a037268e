"""What is known about each domain."""
