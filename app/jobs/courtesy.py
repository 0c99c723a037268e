"""Moved to `app.jobs.backoff`."""

from app.jobs.backoff import PriorityBackoff

Courtesy = PriorityBackoff
