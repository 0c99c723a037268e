import pytest

from ml.flows.capture.decode.capture_file import CaptureFile
from ml.flows.capture.decode.decoder import Decoder
from ml.flows.capture.live import load_shedding
from ml.flows.capture.live.event_queue import EventQueue
from ml.flows.capture.live.load_shedding import LoadShedder, Work
from tests.capture.traffic import pcap, timed
from tests.events.messages import get, question, response
from tests.events.reading import datagram, segments


def shed(shedder):
    return [work for work in Work if shedder.is_shed(work)]


def test_the_least_useful_work_goes_first_and_comes_back_last(monkeypatch):
    shedder = LoadShedder()
    for count, fill in enumerate([0.3, 0.45, 0.55, 0.65, 0.9]):
        shedder.observe(fill)
        assert shed(shedder) == list(Work)[:count]
    shedder.observe(0)
    assert shed(shedder) == list(Work)
    monkeypatch.setattr(load_shedding, "CALM_SECONDS", -1)
    for count in (3, 2, 1, 0, 0):
        shedder.observe(0)
        assert shed(shedder) == list(Work)[:count]


def test_only_work_that_was_left_undone_is_reported(monkeypatch):
    shedder = LoadShedder()
    shedder.observe(1, most=Work.EVENTS)
    assert [shedder.skips(work, 5) for work in (Work.MODEL, Work.EVENTS, Work.EVENTS)] == [False, True, True]
    assert [(each.work, each.skipped) for each in shedder.episodes] == [(Work.EVENTS, 10)]
    monkeypatch.setattr(load_shedding, "EPISODE_GAP_SECONDS", -1)
    shedder.skips(Work.EVENTS, 1)
    assert [(each.skipped, each.first == each.last) for each in shedder.episodes] == [(1, True)]


@pytest.mark.parametrize(
    ("fill", "queue_bytes", "expected", "dropped"),
    [
        (0.45, 1 << 20, ["/first", "/later", None], []),
        (0.55, 1 << 20, ["/first", None], [Work.LONG_FLOW_EVENTS]),
        (0.65, 1 << 20, [], [Work.EVENTS]),
        (0, 100, [], [Work.EVENTS]),
    ],
)
def test_long_flows_lose_their_events_before_others_do(tmp_path, fill, queue_bytes, expected, dropped):
    turns = [(True, get(b"/first")), (False, response(bytes(30_000))), (True, get(b"/later")), (False, response())]
    (path := tmp_path / "web.pcap").write_bytes(pcap(timed([*segments(turns), datagram(True, question(b"a.b"), 53)])))
    (data, frames), shedder = next(iter(CaptureFile(path))), LoadShedder()
    shedder.observe(fill)
    queue = EventQueue(shedder, queue_bytes)
    queue.add(data, frames, Decoder().packets(data, frames), 0)
    data[:] = 0  # The kernel reuses its ring.
    queue.finish()
    assert queue.take().sort_by("time")["resource"].to_pylist() == expected
    assert [each.work for each in shedder.episodes] == dropped
    assert queue.drops == sum(each.skipped for each in shedder.episodes)
