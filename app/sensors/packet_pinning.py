"""Keeping an incident's packets from a sensor's buffer, before newer ones replace them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.evidence.packets import first_frames, is_full, member_flows, pinned_frames
from app.sensors.settings import SensorSettings
from app.store.database import db
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from ml.flows.capture.decode.frames import pack
from ml.flows.capture.live.packet_buffer import PacketBuffer
from ml.flows.capture.packet_matching import FlowSet
from ml.flows.table import CORE, IDENTITY

MOST_SNAPSHOTS = 100_000
_MOST_CHUNKS = 100


class PacketPinner:
    """Pins the packets of an incident's own flows. An open flow is not stored yet, so its snapshots stand for it."""

    def __init__(self, buffer: PacketBuffer, incidents_of: Callable[[pa.Table], Mapping[str, np.ndarray]]) -> None:
        """`incidents_of` gives, for each incident's key, the positions of its flows among some snapshots."""
        self._buffer, self._incidents_of = buffer, incidents_of
        self._snapshots: pa.Table | None = None

    def remember(self, batch: pa.Table) -> None:
        """Keep a batch's snapshots, since a flow may join an incident long after one was taken."""
        if "end_reason" not in batch.column_names:
            return
        snapshots = _spans(batch).filter(pc.equal(batch["end_reason"].cast(pa.string()), "checkpoint"))
        if snapshots.num_rows:
            kept = pa.concat_tables([self._snapshots, snapshots]) if self._snapshots else snapshots
            kept = kept[-MOST_SNAPSHOTS:]
            self._snapshots = kept.combine_chunks() if kept["time"].num_chunks > _MOST_CHUNKS else kept

    def pin(self, ids: Sequence[int]) -> None:
        """Add to the pinned packets of these incidents those in the buffer that they lack."""
        with_room = Incident.id.in_(ids) & ~sa.exists().where(Pin.incident_id == Incident.id, Pin.full)
        incidents = db.session.scalars(sa.select(Incident).where(with_room)).all()
        members = self._incidents_of(self._snapshots) if self._snapshots and incidents else {}
        for incident in incidents:
            parts = [_spans(ended)] if (ended := member_flows(incident)).num_rows else []
            if self._snapshots and incident.key in members:
                parts.append(self._snapshots.take(members[incident.key]))
            if parts:
                # Of the spans that one flow has had, the longest comes last, and that is the one that counts.
                self._pin(incident, FlowSet(pa.concat_tables(parts).sort_by("duration")))
        if incidents:
            _make_room()

    def _pin(self, incident: Incident, flows: FlowSet) -> None:
        earlier = pinned_frames(incident)
        known = set(earlier)
        frames = first_frames(chain(earlier, (frame for frame in self._buffer.select(flows) if frame not in known)))
        if len(frames) > len(earlier):
            packed = pack(sorted(frames, key=lambda frame: frame.time_ns))
            db.session.merge(Pin(incident_id=incident.id, size=len(packed), full=is_full(frames), frames=packed))
            db.session.commit()


def _spans(flows: pa.Table) -> pa.Table:
    """The columns that tell a flow's packets, with the same types from the meter as from a file."""
    columns = IDENTITY | CORE
    return flows.select(FlowSet.COLUMNS).cast(pa.schema([(name, columns[name].type) for name in FlowSet.COLUMNS]))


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
