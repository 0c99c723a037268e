"""Which way an incident points, by the site's home networks."""

from flask import g

from app.store.database import db
from app.store.detection_coverage import home_test, inferred_home, visibility_of
from app.store.tables import Incident, Run
from ml.detection.techniques import DISCOVERY, SCANNING, TECHNIQUES, Technique

_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


def is_home(address: str | None, run_id: int | None = None) -> bool:
    """With a run, only the networks inferred from its own source count, since a dataset may be another site's."""
    tests = g.setdefault("home_tests", {})
    if run_id not in tests:
        run = db.session.get(Run, run_id) if run_id else None
        tests[run_id] = home_test(visibility_of(run).inferred_home if run else inferred_home())
    return tests[run_id](address or "")


def technique_of(incident: Incident) -> Technique | None:
    """A scan from a home address is discovery, and one from outside is reconnaissance."""
    technique = TECHNIQUES.get(incident.technique or "")
    return DISCOVERY if technique is SCANNING and is_home(incident.top_source, incident.run_id) else technique


def direction(incident: Incident) -> str | None:
    """inbound, outbound, internal or external, by its busiest source and target."""
    if not (incident.top_source and incident.top_target):
        return None
    return _DIRECTIONS[is_home(incident.top_source, incident.run_id), is_home(incident.top_target, incident.run_id)]
