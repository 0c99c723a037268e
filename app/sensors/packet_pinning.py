"""Keeping an incident's packets from a sensor's buffer, before newer ones replace them."""

import time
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
MOST_PINS_WAITING = 100
_MOST_CHUNKS = 100
CORE_SHARE = 0.1
"""Pinning takes no more of a core than this for long, so that many growing incidents cannot hold up scoring."""
_MOST_CREDIT, _MOST_DEBT = 0.5, 2.0


class PacketPinner:
    """Pins the packets of an incident's own flows. An open flow is not stored yet, so its snapshots stand for it."""

    def __init__(self, buffer: PacketBuffer, incidents_of: Callable[[pa.Table], Mapping[str, np.ndarray]]) -> None:
        """`incidents_of` gives, for each incident's key, the positions of its flows among some snapshots."""
        self._buffer, self._incidents_of = buffer, incidents_of
        self._snapshots: pa.Table | None = None
        self._waiting: list[int] = []
        self._credit, self._credited = _MOST_CREDIT, time.monotonic()

    def remember(self, batch: pa.Table) -> None:
        """Keep a batch's snapshots, since a flow may join an incident long after one was taken."""
        if "end_reason" not in batch.column_names:
            return
        snapshots = _spans(batch).filter(pc.equal(batch["end_reason"].cast(pa.string()), "checkpoint"))
        if snapshots.num_rows:
            kept = pa.concat_tables([self._snapshots, snapshots]) if self._snapshots else snapshots
            kept = kept[-MOST_SNAPSHOTS:]
            self._snapshots = kept.combine_chunks() if kept["time"].num_chunks > _MOST_CHUNKS else kept

    def add(self, ids: Sequence[int]) -> None:
        """These incidents have grown. They wait for `pin`, in this order, after those that wait already."""
        self._waiting = list(dict.fromkeys([*self._waiting, *ids]))[-2 * MOST_PINS_WAITING :]

    def pin(self, *, within_share: bool = False) -> None:
        """Pin the buffer's packets that the waiting incidents lack, first for those that have none."""
        moment = time.monotonic()
        self._credit = min(max(self._credit, -_MOST_DEBT) + CORE_SHARE * (moment - self._credited), _MOST_CREDIT)
        self._credited = moment
        if not self._waiting or (within_share and self._credit <= 0):
            return
        began = time.thread_time()
        try:
            self._pin_waiting(began + self._credit if within_share else np.inf)
        finally:
            self._credit -= time.thread_time() - began

    def _pin_waiting(self, deadline: float) -> None:
        db.session.expire_all()
        query = sa.select(Incident, Pin.full).outerjoin(Pin).where(Incident.id.in_(self._waiting))
        found = [(incident, full) for incident, full in db.session.execute(query) if not full]
        found.sort(key=lambda each: (each[1] is not None, self._waiting.index(each[0].id)))
        incidents = [incident for incident, _ in found]
        self._waiting = [incident.id for incident in incidents]
        members = self._incidents_of(self._snapshots) if self._snapshots and incidents else {}
        for incident in incidents:
            parts = [_spans(ended)] if (ended := member_flows(incident)).num_rows else []
            if self._snapshots and incident.key in members:
                parts.append(self._snapshots.take(members[incident.key]))
            if parts:
                # Of the spans that one flow has had, the longest comes last, and that is the one that counts.
                self._pin(incident, FlowSet(pa.concat_tables(parts).sort_by("duration")))
            del self._waiting[0]
            if time.thread_time() > deadline:
                break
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
