"""Keeping an install healthy: backups, retention, checks and metrics."""
