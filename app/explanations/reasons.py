"""The plain reason for an incident or a flow. Nothing here writes, waits for a job or raises."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from app.explanations.cache import stored
from app.explanations.flows import StoredFlow, by_row
from app.store.models import loaded
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from ml.correlation.incidents import BY_ANALYST
from ml.detection.contract import PATHWAY
from ml.errors import InputError
from ml.explain.explained_flow import explained_flow_of
from ml.explain.reason import Reason, reason_for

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


def flow_reason(flow: StoredFlow, incident: Incident | None) -> Reason:
    """One flow's reason. Where a behaviour raised the alert, that is its incident's counts."""
    fields = flow.fields
    by_behaviour = PATHWAY in (fields["pathway"] or "").split("+") or not fields["alert"]
    evidence = incident.evidence if incident and by_behaviour else ""
    without_model = fields["pathway"] == PATHWAY or (incident and not fields["alert"]) or explanation_error(flow)
    return (Reason() if without_model else flow.reason).worded(fields["family"], evidence=evidence)


def explanation_error(flow: StoredFlow) -> str | None:
    """Why a flow's model cannot explain it, or None if it can."""
    try:
        flow.reason  # noqa: B018
    except InputError as error:
        return str(error)
    except Exception:
        log.exception("Row %d of run %d could not be explained.", flow.row, flow.run.id)
        return "Its explanation failed; the details are in the server's output."
    return None


def strongest_row(incident: Incident) -> int | None:
    """The row of an incident's strongest flow. None if only a behaviour fired, or none of its flows has ended."""
    rows = (row for row, _ in incident.alerts if row < incident.run.flows)
    return None if incident.pathway in (PATHWAY, BY_ANALYST) else next(rows, None)


def _work_out(run: Run, rows: dict[int, int]) -> dict[int, Reason]:
    assert run.model
    model, flows = loaded(run.model), by_row(flows_at(run, sorted(set(rows.values()))))
    subjects = {at: explained_flow_of(model, flows[row]) for at, row in rows.items() if row in flows}
    return {at: reason_for(model, subject, run.spellings) for at, subject in subjects.items() if subject}
