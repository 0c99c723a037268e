"""Keeping an incident's packets from a sensor's buffer, before newer ones replace them."""

from collections.abc import Iterable
from itertools import chain

import sqlalchemy as sa

from app.evidence.packets import first_frames, is_full, pinned_frames, selection_of
from app.sensors.settings import SensorSettings
from app.store.database import db
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from ml.flows.capture.decode.frames import pack
from ml.flows.capture.live.packet_buffer import PacketBuffer


def pin_packets(buffer: PacketBuffer, incidents: Iterable[int]) -> None:
    """Add to each incident's pinned packets those in the buffer that it lacks."""
    with_room = Incident.id.in_(incidents) & ~sa.exists().where(Pin.incident_id == Incident.id, Pin.full)
    pinned = False
    for incident in db.session.scalars(sa.select(Incident).where(with_room)).all():
        if selection := selection_of(incident):
            earlier = pinned_frames(incident)
            known = set(earlier)
            frames = first_frames(chain(earlier, (frame for frame in buffer.select(selection) if frame not in known)))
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
