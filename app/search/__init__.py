"""Hunting: finding stored flows and events, alerting or not."""
