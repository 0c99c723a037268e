"""Work that every worker repeats. Several workers may run the same function at once."""

import threading
from pkgutil import resolve_name

from flask import Flask

from app.processes.periodic import repeat
from worker.slots import stopping

PERIODIC = {
    "app.destinations.delivery:deliver": 0.5,
    "app.explanations.precompute:explain_ahead": 2,
    "app.store.cases:add_stored_incidents": 5,
    "app.store.cases:delete_empty_cases": 600,
    "app.adaptation.drift:watch_drift": 60,
    "app.operations.health:report_health": 10,
    "app.sensors.compaction:compact_segments": 600,
    "app.sensors.baselines.schedule:advance_learning": 10,
    "app.sensors.baselines.cleanup:delete_unused_baselines": 600,
    "app.threat_lists.actions:refresh_due": 60,
    "app.operations.retention:apply_retention": 60,
}
"""Each function, and the seconds between its runs."""


def periodic_threads(app: Flask) -> list[threading.Thread]:
    """One for each, so that a slow receiver cannot delay the others."""

    def run(name: str, seconds: float) -> None:
        repeat(app, stopping, resolve_name(name), seconds)

    return [threading.Thread(target=run, args=each) for each in PERIODIC.items()]
