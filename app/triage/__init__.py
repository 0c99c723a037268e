"""The queue of incidents, and verdicts on them."""
