"""The engine for behaviours that are judged over sliding windows of flows."""
