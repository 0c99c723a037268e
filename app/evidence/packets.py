"""An incident's packets: those pinned from a sensor's buffer, or those selected from an uploaded capture."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pyarrow as pa
import sqlalchemy as sa

from app.store.database import db
from app.store.datasets import uploads
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from app.web.row_limit import latest_rows
from ml.flows.capture.decode.frames import Frame, unpack
from ml.flows.capture.packet_selection import Address, PacketSelection
from ml.flows.table import CORE, IDENTITY

MOST_PACKETS = 5_000
MOST_BYTES = 4 << 20
"""These two limit what a sensor pins. A download from a capture has no limit."""
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


@dataclass(frozen=True)
class PacketSummary:
    kept: int
    """How many can be downloaded."""
    total: int
    """How many its stored flows have."""
    counted: bool = True
    """False if they lie in too many files for a page to count, so that `total` is only the least it can be."""


def selection_of(incident: Incident) -> PacketSelection | None:
    """Its hosts, ports and times. A side with more hosts than the incident lists is left open, if the other is not."""
    sources, targets = _addresses(incident, "source"), _addresses(incident, "target")
    if not (sources and targets and incident.first_seen and incident.last_seen):
        return None
    if not {each.version for each in sources} & {each.version for each in targets}:
        return None
    if incident.source_count > len(sources) and incident.source_count > incident.target_count:
        sources = ()
    elif incident.target_count > len(targets):
        targets = ()
    ports = tuple(sorted(incident.ports)) if incident.port_count == len(incident.ports) else ()
    first, last = ((moment - _EPOCH) // _MICROSECOND for moment in (incident.first_seen, incident.last_seen))
    # Times have been through floating point, which can move them by a microsecond.
    return PacketSelection(sources, targets, ports, max(first - 1, 0), last + 1)


def member_flows(incident: Incident) -> pa.Table:
    """Those of its flows that are stored, with the columns that find and count their packets."""
    return flows_at(incident.run, member_rows(incident), [name for name in IDENTITY | CORE if name != "community_id"])


def packets_of(incident: Incident) -> Iterable[Frame]:
    """All of an incident's packets that are kept. Flows from a log or a remote sensor have none."""
    from ml.flows.packet_extraction import frames_of

    dataset = incident.run.dataset
    if dataset and dataset.is_capture:
        return frames_of(uploads(dataset), member_flows(incident))
    return pinned_frames(incident)


def packet_summary(incident: Incident) -> PacketSummary:
    from ml.flows.packet_extraction import count_packets

    dataset, pinned = incident.run.dataset, pinned_frames(incident)
    if not dataset and latest_rows(incident.run, member_rows(incident))[1]:
        return PacketSummary(len(pinned), len(pinned), counted=False)
    total = count_packets(member_flows(incident))
    if dataset and dataset.is_capture:
        return PacketSummary(total, total)
    # A flow that is still open may have pinned packets, but has no row to count them.
    return PacketSummary(len(pinned), max(total, len(pinned)))


def pinned_frames(incident: Incident) -> list[Frame]:
    return list(unpack(db.session.scalar(sa.select(Pin.frames).filter_by(incident_id=incident.id)) or b""))


def is_full(frames: Sequence[Frame]) -> bool:
    return len(frames) >= MOST_PACKETS or sum(len(frame.data) for frame in frames) >= MOST_BYTES


def first_frames(frames: Iterable[Frame]) -> list[Frame]:
    kept, size = [], 0
    for frame in frames:
        kept.append(frame)
        size += len(frame.data)
        if len(kept) >= MOST_PACKETS or size >= MOST_BYTES:
            break
    return kept


def _addresses(incident: Incident, side: str) -> tuple[Address, ...]:
    found = []
    for host in incident.hosts:
        # Some sensors log a hardware address, and an IPv6 address may carry any text as its zone.
        with suppress(ValueError):
            found += [ip_address(host.address.partition("%")[0])] if host.side == side else []
    return tuple(found)
