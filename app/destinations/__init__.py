"""Sending incidents and notices to other tools."""
