import gzip
import struct
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml.errors import InputError
from ml.flows.capture import is_capture
from ml.flows.capture.file_stream import CaptureStream
from tests.capture.traffic import connection, counts, pcap, pcapng, timed

PACKETS = timed(map(bytes, connection() + connection(40001)), gap=1 / 64)
WHOLE = pcap(PACKETS)
CONTAINERS = {
    "big-endian": pcap(PACKETS, order=">"),
    "nanoseconds": pcap(PACKETS, nanoseconds=True),
    "short snap length": pcap(PACKETS, snap=54),
    "gzip": gzip.compress(WHOLE),
    "joined end to end": pcap(PACKETS[:5]) + pcap(PACKETS[5:], order=">"),
    "pcapng": pcapng(PACKETS),
    "pcapng sections": pcapng(PACKETS[:5], resolution=9) + pcapng(PACKETS[5:], order=">", offset=1000),
    "pcapng binary ticks": pcapng(PACKETS, resolution=0x80 | 20),
}


@pytest.mark.parametrize("chunk_bytes", [1, 97, 1 << 20])
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_and_chunk_size_gives_the_same_flows(meter, name, chunk_bytes):
    rows, receipt = meter(CONTAINERS[name], chunk_bytes=chunk_bytes)
    assert rows == meter(WHOLE)[0]
    assert counts(rows) == [(5, 3, "fin")] * 2
    assert (receipt.notes, receipt.first_time) == ([], "2023-11-14T22:13:20+00:00")


def test_rotated_files_are_one_capture(meter, save):
    stream = CaptureStream([save(pcap(PACKETS[:3])), save(pcapng(PACKETS[3:]))])
    assert stream.fraction_read == 0
    assert pa.concat_tables(stream).to_pylist() == meter(WHOLE)[0]
    assert stream.fraction_read == 1


@pytest.mark.parametrize("content", [WHOLE[:-10], pcapng(PACKETS)[:-10], gzip.compress(WHOLE, 0)[:-18]])
def test_a_cut_off_capture_gives_its_flows_and_says_where_it_ended(meter, content):
    rows, receipt = meter(content)
    assert counts(rows) == [(5, 3, "fin"), (4, 3, "fin")]
    assert "is cut off at byte" in receipt.notes[0]
    assert "after 15 packets" in receipt.notes[0]


@pytest.mark.parametrize("tail", [struct.pack("<4I", 1, 0, 1 << 31, 60) + bytes(99), bytes(4096)])
def test_an_impossible_record_ends_the_reading(meter, tail):
    _, receipt = meter(WHOLE + tail)
    assert receipt.packets == 16
    assert f"impossible length at byte {len(WHOLE):,}" in receipt.notes[0]


@pytest.mark.parametrize(
    ("content", "why"),
    [(pcap([]), "holds no packets"), (pcap(PACKETS, link=147), "unknown link type 147: 16"), (WHOLE[:50], "cut off")],
    ids=["empty", "unknown link", "cut off"],
)
def test_a_capture_without_flows_is_refused_with_the_reason(meter, content, why):
    with pytest.raises(InputError, match=why):
        meter(content)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n" * 9, b"\x1f\x8b not really gzip"])
def test_other_files_are_refused(meter, content):
    assert not is_capture(content)
    with pytest.raises(InputError, match="pcap or pcapng"):
        meter(content)


@given(
    st.sampled_from([WHOLE, CONTAINERS["pcapng sections"]]),
    st.lists(st.tuples(st.integers(12, len(WHOLE) - 1), st.binary(min_size=1, max_size=4)), min_size=1, max_size=12),
    st.integers(1, 300),
)
def test_damage_anywhere_is_accounted_for_in_any_chunk_size(meter, content, changes, chunk_bytes):
    damaged = bytearray(content)
    for at, replacement in changes:
        damaged[at : at + len(replacement)] = replacement

    def outcome(**options):
        try:
            return meter(bytes(damaged), checkpoints=True, **options)[0]
        except InputError as refusal:
            assert "holds no" in str(refusal)
            return None

    assert outcome() == outcome(chunk_bytes=chunk_bytes)


def test_recognising_a_capture_loads_neither_numba_nor_scapy():
    code = "import sys, ml.flows.capture; print(sorted({'numba', 'scapy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
