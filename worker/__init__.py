"""Background work: Celery workers and live sensors."""
