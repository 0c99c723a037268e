"""Uploading flows and captures, and looking them over."""
