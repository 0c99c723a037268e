"""From flows to arrays: examples, splits, encoding."""
