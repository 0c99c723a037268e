import statistics
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import IP, UDP

from ml.errors import InputError
from ml.flows.capture.decode.capture_file import CaptureFile
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.capture.meter.flow_meter import Meter
from ml.flows.dialects.flowglass import COLUMNS
from ml.flows.table import CONNECTION, CORE, IDENTITY
from tests.capture.traffic import CLIENT, ETHER, SERVER, connection, counts, datagram, down, pick, timed, up


def test_a_batch_has_the_columns_of_the_flow_table(save):
    (batch,) = CaptureStream([save(timed(connection()))])
    expected = IDENTITY | CORE | CONNECTION | COLUMNS
    assert batch.schema == pa.schema([(column.name, column.type) for column in expected.values()])


ENDINGS = {
    "both FINs": (timed(connection()), [(5, 3, "fin")]),
    "a late last ACK": ([*timed(connection()[:7]), (9, down("FA")), (9.1, up("A"))], [(5, 4, "fin")]),
    "one FIN": (timed(connection()[:6]), [(4, 2, "capture end")]),
    "a reset and stragglers": (timed([up("S"), down("SA"), up("R"), down("A")]), [(2, 2, "reset")]),
    "SYN retries": ([(time, up("S")) for time in (0, 1, 3, 7, 15, 31, 63, 127)], [(8, 0, "capture end")]),
    "ports reused at once": (timed(connection() * 2), [(5, 3, "fin")] * 2),
    "another SYN": (timed([up("S", seq=1), up("S", seq=2)]), [(1, 0, "reused"), (1, 0, "capture end")]),
    "a long quiet connection": (timed([up("A", 1)] * 30, gap=299), [(30, 0, "capture end")]),
    "TCP silence": (timed([up("A", 1)] * 2, gap=301), [(1, 0, "idle"), (1, 0, "capture end")]),
    "UDP silence": ([(time, datagram()) for time in (0, 59, 120)], [(2, 0, "idle"), (1, 0, "capture end")]),
    "time a little backward": (timed([up("A")] * 3, gap=-1), [(3, 0, "capture end")]),
    "time far backward": ([(0, up("A")), *timed([up("A")] * 2, -999)], [(1, 0, "clock jump"), (2, 0, "capture end")]),
    "one stray time": ([(0, up("S")), (1e8, down("SA")), (1, up("A"))], [(2, 1, "capture end")]),
}


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
@pytest.mark.parametrize("name", ENDINGS)
def test_where_flows_end(meter, name, chunk_bytes):
    packets, expected = ENDINGS[name]
    rows, _ = meter(packets, chunk_bytes=chunk_bytes)
    assert counts(rows) == expected
    assert all(row["duration"] >= 0 and row["flowglass:gap_min"] >= 0 for row in rows)


@pytest.mark.parametrize(
    "first",
    [
        down("SA", port=80, service=50000),
        down("PA", 9),
        down("A", port=1025, service=3306),
        down("A", service=7777),
        down("RA", service=50000),
        up("S", port=20, service=50000),
        up("FPU", port=53, service=50000),
        datagram(port=5000, service=50000),
        datagram(0, port=53, service=50000),
        datagram(20, port=53, service=50000),
        datagram(0, port=67, service=50000),
        datagram(0, port=123, service=50000) / (b"\x23" + bytes(47)),
        datagram(0, port=53, service=50000) / DNS(qd=DNSQR(qname="a" * 60)),
        ETHER / IP(src=SERVER, dst=CLIENT) / UDP(sport=53, dport=53) / DNS(qr=1, qd=DNSQR()),
        ETHER / IP(src=SERVER, dst=CLIENT) / UDP(sport=123, dport=123) / (b"\x24" + bytes(47)),
        up("A", port=80, service=50000, seq=0, ack=77),
        up("PA", port=1025, service=50000) / b"GET / HTTP/1.1\r\n",
        down("PA", port=1025, service=50000) / b"HTTP/1.1 200 OK\r\n",
        down("PA", port=1025, service=50000) / b"\x16\x03\x03\x00\x50\x02\x00\x00\x4c",
    ],
)
def test_the_client_is_the_source_wherever_the_capture_starts(meter, first):
    assert pick(meter([(0, first)])[0], "src_ip") == [(CLIENT,)]


def test_a_server_that_accepted_one_connection_is_the_server_of_those_already_open(meter):
    frames = [up("S", service=50000), down("SA", service=50000), up("A", port=900, service=50000, seq=5)]
    assert pick(meter(timed(frames))[0], "src_ip", "src_port") == [(CLIENT, 40000), (CLIENT, 900)]


def test_statistics_match_a_direct_calculation(meter):
    times, sizes = [0, 0.5, 2, 9, 9.25], [0, 40, 700, 10, 1400]
    frames = [up("S", window=99), down("SA", 40), up("PA", 700), up("PA", 10), down("A", 1400)]
    (row,), _ = meter(list(zip(times, frames, strict=True)))
    samples = {"length": sizes, "src_length": [0, 700, 10], "gap": [0.5, 1.5, 7, 0.25], "src_gap": [2, 7]}
    for name, values in (samples | {"active": [2, 0.25]}).items():
        found = [row[f"flowglass:{name}_{statistic}"] for statistic in ("min", "max", "mean", "std")]
        assert found == pytest.approx([min(values), max(values), statistics.mean(values), statistics.stdev(values)])
    expected = {"idle_max": 7, "src_psh_packets": 2, "src_first_window": 99, "dst_ttl_min": 64, "dst_header_bytes": 40}
    assert {name: row[f"flowglass:{name}"] for name in expected} == expected
    assert pick([row], "duration", "src_bytes", "dst_bytes", "src_flags", "dst_flags") == [(9.25, 710, 1440, 26, 18)]


def test_a_full_table_closes_the_flows_silent_longest(meter):
    rows, receipt = meter(timed(up("S", port=port) for port in (1, 2, 3, 1, 4, 5)), max_flows=3)
    assert pick(rows[:3], "src_port", "end_reason") == [(2, "table full"), (3, "table full"), (1, "capture end")]
    assert "the 2 that had been silent longest" in receipt.notes[0]


def test_an_open_flow_reaches_checkpoints_while_silent(meter):
    packets = [(0, up("S")), (1, up("S")), (3, up("S")), *timed(connection(5), start=33)]
    rows, _ = meter(packets, checkpoints=True)
    assert counts(rows) == [(2, 0, "checkpoint"), *[(3, 0, "checkpoint")] * 2, (3, 0, "capture end"), (5, 3, "fin")]
    assert len(set(pick(rows[:4], "time", "community_id"))) == 1


@cache
def frame(way, flags, port):
    return bytes(way(flags, 3, port) if flags else datagram(port=port))


STEP = st.tuples(
    st.sampled_from([0, 0.01, 0.01, 1, 6, 70, 400, -1, -500]),
    st.builds(frame, st.sampled_from([up, down]), st.sampled_from(["S", "SA", "A", "FA", "R", ""]), st.integers(1, 5)),
)


@given(st.lists(STEP, min_size=10, max_size=60), st.integers(1, 400), st.integers(3, 40), st.integers(1, 12))
def test_chunks_batches_and_options_do_not_change_the_flows(meter, save, steps, chunk_bytes, batch_rows, max_flows):
    now = 0
    path = save([(now := now + gap, data) for gap, data in steps])
    rows, _ = meter(path, pieces=True, checkpoints=True, max_flows=max_flows)

    small, batches = Meter(pieces=True, checkpoints=True, max_flows=max_flows, batch_rows=batch_rows), []
    for data, frames in CaptureFile(path, chunk_bytes):
        batches += small.feed(small.decoder.packets(data, frames))
    assert pa.concat_tables([*batches, *small.finish()]).to_pylist() == rows

    ended = [row for row in rows if row.pop("pieces") is not None and row["end_reason"] != "checkpoint"]
    assert ended == meter(path, max_flows=max_flows)[0]
    with suppress(InputError):  # Every flow may have been of one packet.
        assert all(row["src_packets"] + row["dst_packets"] > 1 for row in meter(path, profile="cicids2017")[0])
