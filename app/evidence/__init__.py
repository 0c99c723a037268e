"""The packets behind flows and incidents."""
