"""The events of one flow, and of an incident."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from app.search.events import EVENT_PLACE, EventSearch, said_in, spans_of, times_around
from app.search.latest_first import END, RowGroup, SearchCursor, SearchedFile
from app.search.query import uniform
from app.search.results import SearchResults, collect
from app.search.terms import where
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from app.web.row_limit import latest_rows

MOST_FLOWS = 200_000
MOST_EVENTS = 20_000
ANSWER_LIFETIME = timedelta(hours=1)
"""How long before a flow the DNS answer that led to it is sought."""
_TELLING_APART = (
    *("run_id", "kind", "src_ip", "dst_ip", "name", "operation", "status", "outcome", "resource", "share", "interface"),
    *("account", "file_type", "sent_file_type", "mac", "address", "ja3", "certificate_sha256"),
)
_SECOND = timedelta(seconds=1)
_EVERY_COLUMN = EventSearch.SCHEMA.names


class RequestedName(BaseModel):
    protocol: str
    text: str
    packets: int = Field(description="How many times it was asked for.")


class _FlowsEvents(EventSearch):
    """Those said in some flows. The other columns are read only where there are any."""

    flows: Any

    @property
    def columns(self) -> set[str]:
        return {"time", "community_id"}

    def matching_groups(self, before: SearchCursor = END, within: SearchedFile | None = None) -> Iterator[RowGroup]:
        """A beacon's flows lie far apart, and the groups between them are left unread."""
        began, ended = spans_of(self.flows)
        for group in super().matching_groups(before, within):
            if np.any((began <= group.latest.key // 1_000) & (ended >= group.earliest.key // 1_000)):
                yield group

    def holds(self, batch: pa.Table) -> np.ndarray:
        return said_in(uniform(batch, EVENT_PLACE), self.flows)[0]


class _Answers(EventSearch):
    """Those that name a server."""

    server: str

    @property
    def columns(self) -> set[str]:
        return super().columns | {"answers"}

    def holds(self, batch: pa.Table) -> np.ndarray:
        return super().holds(batch) & where(batch["answers"], lambda answers: pc.equal(answers, self.server))


def flow_events(run: Run, flows: pa.Table) -> SearchResults:
    """What was said in one flow, after the DNS answer that led its client to its server."""
    said, (flow,) = _said(run, flows), flows.to_pylist()
    if not (flow.get("time") and flow.get("src_ip") and flow.get("dst_ip")):
        return said
    times = {"since": flow["time"] - ANSWER_LIFETIME, "until": flow["time"]}
    hosts = {"client": flow["src_ip"], "server": flow["dst_ip"]}
    search = _Answers.model_construct(source=f"run-{run.id}", kind="dns", **hosts, **times)
    answers = collect(search, _EVERY_COLUMN, most=0).rows
    return SearchResults(pa.concat_tables([answers[-1:], said.rows]), None, said.reached)


def incident_events(incident: Incident) -> SearchResults:
    """What was said in its flows. A lead may have none, and then has what its hosts said to its targets or domains."""
    if len(members := member_rows(incident)):
        rows, cut = latest_rows(incident.run, members)
        flows = flows_at(incident.run, rows[:MOST_FLOWS], ["time", "duration", "community_id"])
        said = _said(incident.run, flows)
        return replace(said, reached=said.reached or pc.min(flows["time"]).as_py()) if cut and flows else said
    if not (incident.first_seen and incident.last_seen):
        return SearchResults(EventSearch.SCHEMA.empty_table())
    sources, targets = (
        pa.array([host.address for host in incident.hosts if host.side == side], pa.string())
        for side in ("source", "target")
    )

    def concerned(events: pa.Table) -> pa.ChunkedArray:
        named = pc.is_in(events["name"], pa.array(incident.domains, pa.string()))
        return pc.and_(pc.is_in(events["src_ip"], sources), pc.or_(named, pc.is_in(events["dst_ip"], targets)))

    times: dict[str, Any] = {"since": incident.first_seen - _SECOND, "until": incident.last_seen + _SECOND}
    search = EventSearch.model_construct(source=f"run-{incident.run_id}", **times)
    return collect(search, _EVERY_COLUMN, concerned, MOST_EVENTS)


def requested_names(events: pa.Table) -> list[RequestedName]:
    """The DNS, TLS and HTTP names, the most frequent first."""
    counts = Counter[tuple[str, str]]()
    for event in events.select(["kind", "name", "resource", "late"]).to_pylist():
        if event["kind"] in ("dns", "tls", "http") and event["name"] and not event["late"]:
            path = event["resource"] or ""
            counts[event["kind"].upper(), event["name"] + (path if path.startswith("/") else "")] += 1
    return [RequestedName(protocol=kind, text=text, packets=count) for (kind, text), count in counts.most_common()]


def without_repeats(events: pa.Table) -> list[dict[str, Any]]:
    """The first of each set of events that say the same, with their number as `repeats`."""
    alike = [name for name in _TELLING_APART if name in events.column_names]
    numbered = events.append_column("at", [np.arange(len(events))])
    firsts = numbered.group_by(alike).aggregate([("at", "min"), ("at", "count")]).sort_by("at_min")
    return events.take(firsts["at_min"]).append_column("repeats", firsts["at_count"]).to_pylist()


def _said(run: Run, flows: pa.Table) -> SearchResults:
    if not ({"time", "community_id"} <= set(flows.column_names) and len(flows)):
        return SearchResults(EventSearch.SCHEMA.empty_table())
    search = _FlowsEvents.model_construct(source=f"run-{run.id}", flows=flows, **times_around(flows))
    return collect(search, _EVERY_COLUMN, most=MOST_EVENTS)
