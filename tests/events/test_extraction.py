"""Reassembly, limits, and the ways to ask for events."""

import csv
import random
import time
from collections import Counter
from itertools import zip_longest

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from app.cli import main
from ml.events.ssh import SshParser
from ml.events.table import SCHEMA
from ml.flows.capture.live.capture import LiveCapture
from ml.flows.capture.payloads import extractor, heap
from ml.flows.readers import read_flows
from tests.capture.traffic import CLIENT, ETHER, pcap, timed
from tests.events.messages import EXECUTABLE, answer, client_hello, get, question, record, response
from tests.events.reading import columns, datagram, events_in, segments
from tests.namespaces import namespaces  # noqa: F401

BROWSING = [(True, get(b"/a")), (False, response(EXECUTABLE)), (True, get(b"/b")), (False, response(b"gone", 404))]
BOTH = [("/a", "200", "application/x-dosexec"), ("/b", "404", "text/plain")]
SHOWN = ("resource", "status", "file_type")


def mixed_frames():
    asked = question(b"=cmd.test")
    frames = [datagram(True, asked, 53), datagram(False, answer(asked, (1, b"\1\2\3\4"), (1, b"\5\6\7\x08")), 53)]
    return [*frames, *segments(BROWSING), *segments([(True, record(client_hello()))], 443)]


@pytest.mark.parametrize("seed", range(6))
def test_repeated_and_reordered_segments_change_nothing_at_any_batch_size(tmp_path, seed):
    chance, frames = random.Random(seed), segments(BROWSING, size=25, first_sequence=2**32 - 9)
    for at in range(2, len(frames) - 3):
        # Segments overtake only those that go the same way.
        if chance.random() < 0.4 and frames[at][26:30] == frames[at + 1][26:30]:
            frames[at], frames[at + 1] = frames[at + 1], frames[at]
    frames = [frame for frame in frames for _ in range(chance.choice([1, 1, 2]))]
    events = events_in(tmp_path, frames, gap=0.1)
    assert columns(events, *SHOWN) == BOTH
    assert events_in(tmp_path, frames, gap=0.1, chunk_bytes=chance.choice([97, 500])) == events


@pytest.mark.parametrize(
    ("missed", "expected"),
    [
        ([0, 1], BOTH),
        ([4, 5], BOTH),
        ([2], BOTH[1:]),
        ([3], [("/a", None, None), BOTH[1]]),
        ([0, 1, 2, 3], BOTH[1:]),
    ],
)
def test_packets_that_were_not_captured_lose_only_their_own_message(tmp_path, missed, expected):
    frames = [frame for number, frame in enumerate(segments(BROWSING)) if number not in missed]
    events = [event for event in events_in(tmp_path, frames) if event["kind"] == "http"]
    assert columns(events, *SHOWN) == expected


def test_a_truncated_capture_gives_what_it_holds_and_no_half_names(tmp_path):
    events = events_in(tmp_path, segments(BROWSING), snap=82)
    assert columns(events, "resource", "name", "status") == [("/a", None, "200"), ("/b", None, "404")]


def test_content_says_who_the_client_is_where_the_start_was_missed(tmp_path):
    events = events_in(tmp_path, segments(BROWSING, port=50000, client_port=443)[2:])
    assert columns(events, "src_ip", "src_port", "status") == [(CLIENT, 443, "200"), (CLIENT, 443, "404")]


def test_a_new_connection_between_the_same_ports_is_read_afresh(tmp_path):
    frames = segments([(True, record(client_hello()))])[:-2] + segments(BROWSING, first_sequence=77)
    assert columns(events_in(tmp_path, frames), "kind") == [("tls",), ("http",), ("http",)]


@pytest.mark.parametrize(("limit", "value"), [("MAX_READERS", 2), ("MAX_HELD_BYTES", 5000)])
def test_flows_beyond_the_limits_are_reported_as_they_stand(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(extractor, limit, value)
    flows = [segments([(True, get(more=b"A: b\r\n" * 9)), (False, response())], port, 45) for port in range(1, 4)]
    events = events_in(tmp_path, [frame for step in zip(*flows, strict=True) for frame in step])
    assert columns(events, "name", "status") == [("example.org", None), *[("example.org", "200")] * 2]


def test_bulk_content_is_not_selected(tmp_path, monkeypatch):
    selected, read = [], extractor.EventExtractor.read
    monkeypatch.setattr(
        extractor.EventExtractor, "read", lambda self, batch: (selected.append(len(batch.rows)), read(self, batch))
    )
    frames = segments([(True, get()), (False, response(EXECUTABLE * 200)), *BROWSING])
    assert len(events_in(tmp_path, frames, chunk_bytes=8000)) == 3
    assert sum(selected) < 30 < 700 < len(frames)


def test_events_belong_to_flows_and_leave_those_unchanged(tmp_path):
    (path := tmp_path / "mixed.pcap").write_bytes(pcap(timed(mixed_frames())))
    plain, parsed = read_flows([path]), read_flows([path], events=True)
    flows = pa.concat_tables(plain)
    assert pa.concat_tables(parsed).equals(flows)
    assert set(parsed.take_events()["community_id"].to_pylist()) == set(flows["community_id"].to_pylist())
    assert (parsed.receipt.events, plain.receipt.events) == ({"dns": 1, "http": 2, "tls": 1}, None)
    assert plain.take_events().num_rows == parsed.take_events().num_rows == 0


def test_the_command_writes_parquet_and_inert_csv(tmp_path):
    (path := tmp_path / "mixed.pcap").write_bytes(pcap(timed(mixed_frames())))
    for name in ("events.csv", "events.parquet"):
        result = CliRunner().invoke(main, ["events", str(path), "--out", str(tmp_path / name)])
        assert (result.exit_code, "Wrote 4 events" in result.stderr) == (0, True)
    table = pq.read_table(tmp_path / "events.parquet")
    assert table.schema.equals(SCHEMA)
    assert table["name"].to_pylist() == ["=cmd.test", "example.org", "example.org", "mail.example.org"]
    first = next(csv.DictReader((tmp_path / "events.csv").read_text().splitlines()))
    assert (first["name"], first["answers"]) == ("'=cmd.test", "1.2.3.4 5.6.7.8")


def test_a_slow_answer_to_one_of_several_requests_is_reported_when_the_flow_ends(tmp_path):
    turns = [(True, get(b"/a") + get(b"/b")), (False, b"HTTP/1.0 200 OK\r\n\r\n" + EXECUTABLE[:600])]
    events = events_in(tmp_path, segments(turns), gap=200)
    assert columns([event for event in events if "late" in event], *SHOWN) == BOTH[:1]


def test_what_is_held_survives_being_moved_and_a_full_output_loses_nothing(tmp_path, monkeypatch):
    flows = [segments([(True, get(b"/%d" % port) * 50), (False, response() * 50)], port, 333) for port in range(200)]
    frames = [frame for step in zip_longest(*flows) for frame in step if frame]
    monkeypatch.setattr(heap, "LEAST_FREE", 2)
    found = Counter(columns(events_in(tmp_path, frames, gap=0.001), "resource", "name", "status"))
    assert found == {(f"/{port}", "example.org", "200"): 50 for port in range(200)}


def test_a_fault_in_a_parser_is_raised_through_the_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(SshParser, "read", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        events_in(tmp_path, segments([(True, b"SSH-2.0-a\r\n")]))


def test_common_protocols_never_reach_python(tmp_path, monkeypatch):
    monkeypatch.setattr(extractor.PythonParsers, "answer", None)
    frames = [*mixed_frames(), *segments([(True, b"\xa7" * 99)], 81), datagram(True, b"\xa7" * 99, 82)]
    assert Counter(event["kind"] for event in events_in(tmp_path, frames)) == Counter(dns=1, http=2, tls=1, service=2)


def test_an_interface_gives_a_files_events_and_does_not_wait_long_for_answers(tmp_path, namespaces):  # noqa: F811
    frames = [*mixed_frames(), datagram(True, question(b"lost.test"), 53), *segments([(True, get())], 81)[:-2]]
    frames = [bytes(ETHER)[:12] + frame[12:] for frame in frames]
    with namespaces.victim.entered(), LiveCapture("fg1", "ip", events=True) as capture:
        namespaces.attacker.send(frames)
        live, deadline = [], time.monotonic() + 8
        while len(live) < 6 and time.monotonic() < deadline:
            capture.poll(0.1)
            live += capture.take_events().to_pylist()
    compared = ("community_id", "name", *SHOWN, "ja4")
    assert set(columns(live, *compared)) == set(columns(events_in(tmp_path, frames), *compared))
