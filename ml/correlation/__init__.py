"""Groups findings into incidents."""
