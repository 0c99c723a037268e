"""The page of one scored flow."""
