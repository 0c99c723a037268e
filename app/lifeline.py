"""Moved to `app.subprocesses`."""

from app.subprocesses import end_with_parent, spawn, stop

__all__ = ["end_with_parent", "spawn", "stop"]
