"""The plain reason for an incident. Nothing here writes, waits for a job or raises."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from app.explanations.stored import stored
from app.store.models import loaded
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from ml.explain.reason import Reason, reason_for
from ml.explain.subject import subject_of
from ml.outcomes import PATHWAY

log = logging.getLogger(__name__)


def reason_of(incident: Incident) -> Reason:
    """A sentence, and three to five features of the strongest flow. A behaviour's has its counts and no features."""
    return reasons_of([incident])[0]


def reasons_of(incidents: Sequence[Incident]) -> list[Reason]:
    """The same for many incidents, which reads each run's flows once."""
    found: dict[int, Reason] = {}
    waiting: dict[Run, dict[int, int]] = defaultdict(dict)
    for at, incident in enumerate(incidents):
        if (row := strongest_row(incident)) is None:
            continue
        if kept := stored(incident.run_id, row, "reason"):
            found[at] = Reason.model_validate(kept)
        elif incident.run.model:
            waiting[incident.run][at] = row
    for run, rows in waiting.items():
        try:
            found |= _work_out(run, rows)
        except Exception:
            log.exception("The flows of run %d could not be explained.", run.id)
    return [found.get(at, Reason()).worded(each.family, each.flows, each.evidence) for at, each in enumerate(incidents)]


def strongest_row(incident: Incident) -> int | None:
    """The flow that speaks for an incident. None if only a behaviour fired, or if none of its flows has ended."""
    rows = (row for row, _ in incident.alerts if row < incident.run.flows)
    return None if incident.pathway == PATHWAY else next(rows, None)


def _work_out(run: Run, rows: dict[int, int]) -> dict[int, Reason]:
    assert run.model
    model, flows = loaded(run.model), flows_at(run, list(rows.values()))
    subjects = {at: subject_of(model, flows.slice(place, 1)) for place, at in enumerate(rows)}
    return {at: reason_for(model, subject, run.spellings) for at, subject in subjects.items() if subject}
