"""An incident's share of the packets: pinned from a sensor's buffer, or picked out of an uploaded capture."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address
from itertools import chain
from pathlib import Path

import sqlalchemy as sa

from app.sensors.settings import SensorSettings
from app.store.database import db
from app.store.datasets import uploads
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from ml.flows.capture.buffer import PacketBuffer
from ml.flows.capture.frames import Frame, pack, unpack
from ml.flows.capture.selection import Address, Selection

MOST_PACKETS = 5_000
MOST_BYTES = 4 << 20
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


def selection_of(incident: Incident) -> Selection | None:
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
    return Selection(sources, targets, ports, max(first - 1, 0), last + 1)


def packets_of(incident: Incident) -> Sequence[Frame]:
    """Its first packets, within the limits. None are kept for flows that came from a log or a remote sensor."""
    dataset = incident.run.dataset
    if dataset and dataset.is_capture and (selection := selection_of(incident)):
        return _from_capture(tuple(uploads(dataset)), selection)
    return list(unpack(db.session.scalar(sa.select(Pin.frames).filter_by(incident_id=incident.id)) or b""))


def is_full(frames: Sequence[Frame]) -> bool:
    return len(frames) >= MOST_PACKETS or sum(len(frame.data) for frame in frames) >= MOST_BYTES


def pin_packets(buffer: PacketBuffer, incidents: Iterable[int]) -> None:
    """Add to each incident's pinned packets those in the buffer that it lacks."""
    with_room = Incident.id.in_(incidents) & ~sa.exists().where(Pin.incident_id == Incident.id, Pin.full)
    pinned = False
    for incident in db.session.scalars(sa.select(Incident).where(with_room)).all():
        if selection := selection_of(incident):
            earlier = packets_of(incident)
            known = set(earlier)
            frames = _first(chain(earlier, (frame for frame in buffer.select(selection) if frame not in known)))
            if len(frames) > len(earlier):
                packed, pinned = pack(sorted(frames, key=lambda frame: frame.time_ns)), True
                db.session.merge(Pin(incident_id=incident.id, size=len(packed), full=is_full(frames), frames=packed))
                db.session.commit()
    if pinned:
        _make_room()


def _make_room() -> None:
    """The oldest go first, and those of escalated incidents and true positives last."""
    excess = (db.session.scalar(sa.select(sa.func.sum(Pin.size))) or 0) - SensorSettings().pinned_bytes
    if excess <= 0:
        return
    valued = sa.case(((Incident.state == "escalated") | (Incident.verdict == "true positive"), 1), else_=0)
    for incident_id, size in db.session.execute(
        sa.select(Pin.incident_id, Pin.size).join(Incident).order_by(valued, Pin.incident_id)
    ).all():
        db.session.execute(sa.delete(Pin).filter_by(incident_id=incident_id))
        if (excess := excess - size) <= 0:
            break
    db.session.commit()


@lru_cache(maxsize=4)
def _from_capture(paths: tuple[Path, ...], selection: Selection) -> list[Frame]:
    from ml.flows.capture.packets import selected_frames

    return _first(selected_frames(paths, selection))


def _first(frames: Iterable[Frame]) -> list[Frame]:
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
