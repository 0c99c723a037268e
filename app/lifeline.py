"""Moved to `app.processes.children`."""

from app.processes.children import end_with_parent, spawn, stop

__all__ = ["end_with_parent", "spawn", "stop"]
