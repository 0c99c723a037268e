"""Opening an incident from the flows that an analyst has found."""

import hashlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import BaseModel, Field, StringConstraints

from app.search.events import SLACK_MILLISECONDS, spans_of
from app.search.flows import FlowSearch
from app.search.latest_first import SearchCursor
from app.search.query import times_of, uniform
from app.search.results import SCAN_SECONDS, find
from app.store import incident_history
from app.store.database import db, take_lock
from app.store.incidents import save_incidents
from app.store.outbox import announce
from app.store.runs import flows_at
from app.store.tables import Change, Incident, Run
from app.triage.changes import LONGEST_NOTE, owners
from app.triage.search import Id
from app.web.formatting import count
from ml.correlation import incidents
from ml.correlation.counters import TimeHistogram
from ml.correlation.incident_state import MOST_ALERTS, MOST_DOMAINS, MOST_PORTS
from ml.detection.domain_names import with_registered
from ml.errors import InputError

MOST_FLOWS, MOST_RUNS, MOST_CHOSEN = 100_000, 20, 500
FAMILY = "hunt"


class FlowPlace(BaseModel):
    run_id: Id
    row: int = Field(ge=0, lt=2**53)


class NewIncident(BaseModel):
    title: Annotated[str, StringConstraints(strip_whitespace=True)] = Field(
        min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$"
    )
    severity: Literal["low", "medium", "high"] = "medium"
    note: str = Field(default="", max_length=LONGEST_NOTE, pattern=r"^[^\x00]*$")
    flows: list[FlowPlace] = Field(
        default=[], max_length=MOST_CHOSEN, description="Without any, it gets every match of the search."
    )


def open_incidents(search: FlowSearch, asked: NewIncident, user: str) -> list[Incident]:
    """An incident for each run that the flows are in. Flows that were opened before give that incident again."""
    flows = _chosen(asked.flows) if asked.flows else _matching(search)
    run_ids = pc.unique(flows["run_id"]).to_pylist()
    if not 1 <= len(run_ids) <= MOST_RUNS:
        raise InputError(f"An incident needs stored flows, from at most {MOST_RUNS} sources: change the search.")
    take_lock("incidents")
    opened = []
    for run in (db.get_or_404(Run, run_id) for run_id in sorted(run_ids)):
        if run.kind not in ("scoring", "sensor"):
            raise InputError("An evaluation's flows are copies: open the incident from the dataset's own flows.")
        found = _incident(flows.filter(pc.field("run_id") == run.id).sort_by("row"), asked, user)
        own = (Incident.run_id == run.id) & (Incident.key == found.key)
        if not db.session.scalar(sa.select(Incident.id).where(own)):
            save_incidents(run, [found], growing=True)
            # Neither the day's budget nor a suppression keeps out what an analyst has asked for.
            announce(own & (Incident.state != "open"), "create")
            change = Change(user=user, action="opened it from a search", note=asked.note)
            owner = user if user in owners() else None
            incident_history.record(
                change, own, state="open", suppression_id=None, owner=owner, **incident_history.revised()
            )
        opened.append(db.session.scalars(sa.select(Incident).where(own)).one())
    db.session.commit()
    return opened


def _matching(search: FlowSearch) -> pa.Table:
    if not (search.columns or search.source):
        raise InputError("Choose some flows, or search for those that the incident is about.")
    found = find(search.model_copy(update={"after": None, "sort": None}), MOST_FLOWS, SCAN_SECONDS)
    if found.next:
        raise InputError(f"An incident can be opened from {MOST_FLOWS:,} flows: narrow the search, as by its times.")
    return found.rows


def _chosen(places: Sequence[FlowPlace]) -> pa.Table:
    parts = []
    for run_id in {place.run_id for place in places}:
        run, rows = db.session.get(Run, run_id), sorted({place.row for place in places if place.run_id == run_id})
        if not run or len(flows := flows_at(run, rows, FlowSearch.SCHEMA.names)) < len(rows):
            raise InputError("Some of these flows are no longer stored: search again.")
        parts.append(uniform(flows.append_column("run_id", pa.repeat(run_id, len(rows))), FlowSearch.SCHEMA))
    return pa.concat_tables(parts)


def _incident(flows: pa.Table, asked: NewIncident, user: str) -> incidents.DetectedIncident:
    rows, timed = flows["row"].to_numpy(), flows.filter(flows["time"].is_valid())
    (sources, source_flows), (targets, target_flows) = _ranked(flows["src_ip"]), _ranked(flows["dst_ip"])
    ports, names = _ranked(flows["dst_port"])[0], _ranked(flows["name"])[0]
    (activity := TimeHistogram()).add(times_of(timed) / 1e6)
    epoch = SearchCursor(0, 0, 0).time
    ended = spans_of(timed)[1] - SLACK_MILLISECONDS + 2
    return incidents.DetectedIncident(
        key=f"{FAMILY}-{hashlib.sha256(rows.tobytes()).hexdigest()[:20]}",
        family=FAMILY,
        pathway=incidents.BY_ANALYST,
        title=asked.title,
        evidence=f"{user} opened this from {count(len(rows), 'flow')} found in a search.",
        severity=asked.severity,
        score=1.0,
        flows=len(rows),
        sources=sources[: incidents.MOST_HOSTS],
        targets=targets[: incidents.MOST_HOSTS],
        source_count=len(sources),
        target_count=len(targets),
        source_flows=source_flows[: incidents.MOST_HOSTS],
        target_flows=target_flows[: incidents.MOST_HOSTS],
        ports=ports[:MOST_PORTS],
        port_count=len(ports),
        domains=with_registered(names[:MOST_DOMAINS]),
        first_seen=pc.min(timed["time"]).as_py(),
        last_seen=epoch + timedelta(milliseconds=int(ended.max())) if len(timed) else None,
        activity=[(epoch + timedelta(seconds=int(at)), int(size)) for at, size in np.column_stack(activity.bins())],
        rows=rows,
        alerts=[(row, 1.0) for row in rows[:MOST_ALERTS].tolist()],
    )


def _ranked(column: pa.ChunkedArray) -> tuple[list[Any], list[int]]:
    """The distinct values and their counts, the most frequent first."""
    counted = pc.value_counts(column.drop_null()).sort("descending", by="counts")
    return counted.field("values").to_pylist(), counted.field("counts").to_pylist()
