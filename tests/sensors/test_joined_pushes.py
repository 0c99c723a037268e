"""Records that wait for the rest of their conversation are neither lost nor counted twice."""

import time

import pytest

from app.sensors.health import backlog_of
from app.store import files
from app.store.runs import flows_at
from app.store.tables import Run
from tests.joining.records import NFDUMP, rows, scan, session
from tests.sensors.site import push, score, sensor_named, started, stored, totals

pytestmark = pytest.mark.usefixtures("store")


def test_conversations_are_joined_across_pushes_and_a_restart(monkeypatch):
    records = session()
    push((NFDUMP + "".join(records[:31] + scan(range(1, 101), 950))).encode())
    score(started())
    assert totals() == (0, [("port scan", 100)])
    assert backlog_of(sensor_named()).seconds == 0

    push((NFDUMP + "".join(records[31:])).encode())
    recording, later = score(started()), time.monotonic() + 5000
    monkeypatch.setattr(time, "monotonic", lambda: later)
    recording.store_if_due()
    assert totals() == (101, [("port scan", 100)])
    flows = flows_at(stored(Run)[0], range(101))
    assert (50_001, 1799, 300, 300) in rows(flows, "src_port", "duration", "src_packets", "dst_packets")
    assert not recording.is_joining and not list(files.store().entries("pushes"))
