"""What a host does, from its stored flows, alerting or not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.charts.activity import bar_edges
from app.search.flows import searched_runs
from app.store import files
from app.store.database import db
from app.store.tables import Run, Segment
from ml.flows.storage import FlowFileReader

MOST_READ, MOST_FILES = 3_000_000, 1_000
"""How far back a profile looks: flows of any host, and files of them."""
TOP = 10
_ONE_SIDED = 0.9
_NEEDED = ("src_ip", "dst_ip", "alert")
_SCHEMA = pa.schema(
    {"time": pa.timestamp("us", "UTC"), "src_ip": pa.string(), "dst_ip": pa.string(), "alert": pa.bool_()}
    | {"name": pa.string()}
    | dict.fromkeys(("protocol", "dst_port", "src_bytes", "dst_bytes"), pa.int64())
)


@dataclass
class Peer:
    address: str
    flows: int
    alerts: int
    sent: int
    received: int
    """Payload bytes, as seen from the profiled host."""
    name: str | None
    """One of the names under which the host reached it."""


@dataclass
class Service:
    protocol: int | None
    port: int | None
    flows: int
    peers: int


@dataclass
class HostProfile:
    flows: int
    partial: bool
    """Whether older flows were left unread."""
    role: str | None
    """server, client, both, or target only if it never answered."""
    peer_count: int
    peers: list[Peer]
    """Those with the most flows."""
    peers_by_bytes: list[Peer]
    offered: list[Service]
    """Where it answered as the server."""
    used: list[Service]
    step: int
    timeline: dict[str, dict[int, int]]
    """Alerting and other flows, by the first second of each span of `step` seconds."""


def profile_of(address: str, zone: tzinfo = UTC) -> HostProfile:
    """`zone` is the one whose days, months and years the timeline follows."""
    own = (pc.field("src_ip") == address) | (pc.field("dst_ip") == address)
    parts, partial = _from_newest(_SCHEMA.names, lambda batch: batch.filter(own))
    flows = pa.concat_tables([_SCHEMA.empty_table(), *parts], promote_options="permissive")
    client = pc.equal(flows["src_ip"], address).fill_null(False)
    sides = {"peer": ("dst_ip", "src_ip"), "sent": ("src_bytes", "dst_bytes"), "received": ("dst_bytes", "src_bytes")}
    for name, (as_client, as_server) in sides.items():
        flows = flows.append_column(name, pc.if_else(client, flows[as_client], flows[as_server]))
    # A flow's name is its server's.
    flows = flows.set_column(flows.column_names.index("name"), "name", pc.if_else(client, flows["name"], None))
    # A refusal carries no payload. Where a source does not count the server's, it may have answered.
    answered = pc.and_not(pc.greater(flows["dst_bytes"], 0).fill_null(True), client)
    used, offered = flows.filter(client), flows.filter(answered)
    sums = [(name, "sum", pc.ScalarAggregateOptions(min_count=0)) for name in ("alert", "sent", "received")]
    peers = (
        flows.filter(flows["peer"].is_valid()).group_by("peer").aggregate([([], "count_all"), *sums, ("name", "max")])
    )
    peers = peers.append_column("bytes", pc.add(peers["sent_sum"], peers["received_sum"]))
    step, timeline = _timeline(flows, zone)
    return HostProfile(
        flows=flows.num_rows,
        partial=partial,
        role=_role(used.num_rows, offered.num_rows) if flows.num_rows else None,
        peer_count=pc.count_distinct(flows["peer"]).as_py(),
        peers=_peers(peers, "count_all"),
        peers_by_bytes=_peers(peers, "bytes"),
        offered=_services(offered),
        used=_services(used),
        step=step,
        timeline=timeline,
    )


def addresses_in_flows() -> set[str]:
    """The addresses in the flows that a profile reads."""
    parts, _ = _from_newest(["src_ip", "dst_ip"], lambda batch: [*map(pc.unique, batch.columns)])
    return {address for ends in parts for end in ends for address in end.drop_null().to_pylist()}


def _from_newest(columns: Sequence[str], take: Callable[[pa.Table], Any]) -> tuple[list[Any], bool]:
    """What `take` makes of each batch of the newest searchable flows, and whether older ones were left unread."""
    query = sa.select(Segment.file).join(Run).where(searched_runs())
    # Ordered by when they were stored, so that a newly uploaded old capture comes before a sensor's flows.
    newest = query.order_by(Segment.created.desc().nulls_last(), Run.id.desc(), Segment.first_row.desc())
    names = db.session.scalars(newest.limit(MOST_FILES + 1)).all()
    read, parts = 0, []
    for batch in _batches(names[:MOST_FILES], columns):
        parts.append(take(batch))
        if (read := read + batch.num_rows) > MOST_READ:
            break
    return parts, read > MOST_READ or len(names) > MOST_FILES


def _batches(names: Sequence[str], columns: Sequence[str]) -> Iterator[pa.Table]:
    for name in names:
        # Retention may delete a segment at any moment.
        with suppress(FileNotFoundError):
            stored = FlowFileReader(files.path_of(name))
            if set(_NEEDED) <= set(stored.columns):
                yield from (batch for _, batch in stored.groups(columns))


def _role(asked: int, answered: int) -> str:
    if not asked + answered:
        return "target only"
    share = asked / (asked + answered)
    return "client" if share >= _ONE_SIDED else "server" if share <= 1 - _ONE_SIDED else "client and server"


def _top(groups: pa.Table, measure: str, *keys: str) -> list[dict[str, Any]]:
    return groups.sort_by([(measure, "descending"), *((key, "ascending") for key in keys)])[:TOP].to_pylist()


def _peers(peers: pa.Table, measure: str) -> list[Peer]:
    return [
        Peer(*(row[name] for name in ("peer", "count_all", "alert_sum", "sent_sum", "received_sum", "name_max")))
        for row in _top(peers, measure, "peer")
    ]


def _services(flows: pa.Table) -> list[Service]:
    groups = flows.group_by(["protocol", "dst_port"]).aggregate([([], "count_all"), ("peer", "count_distinct")])
    rows = _top(groups, "count_all", "protocol", "dst_port")
    return [Service(row["protocol"], row["dst_port"], row["count_all"], row["peer_count_distinct"]) for row in rows]


def _timeline(flows: pa.Table, zone: tzinfo) -> tuple[int, dict[str, dict[int, int]]]:
    timed = flows.filter(flows["time"].is_valid())
    if not timed.num_rows:
        return 1, {}
    seconds, alerts = timed["time"].cast(pa.int64()).to_numpy() // 1_000_000, timed["alert"].to_numpy()
    step, edges = bar_edges(int(seconds.min()), int(seconds.max()), zone)
    bars, spans = np.array(edges)[np.searchsorted(edges, seconds, side="right") - 1], {}
    for name, chosen in (("no alert", ~alerts), ("alert", alerts)):
        starts, counts = np.unique(bars[chosen], return_counts=True)
        spans[name] = dict(zip(starts.tolist(), counts.tolist(), strict=True))
    return step, spans
