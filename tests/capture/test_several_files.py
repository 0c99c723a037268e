import gzip
import io
import random
import resource

import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP

from ml.flows.capture.decode.merged_files import MergedFiles
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.coverage import Coverage
from ml.flows.packet_extraction import write_flow_packets
from ml.flows.readers import read_flows
from tests.capture.traffic import CLIENT, START, connection, nflog, pcap, pcapng, timed, up

PACKETS = timed([frame for step in zip(*map(connection, range(5000, 5006)), strict=True) for frame in step], gap=1)
SENT = [(time, frame) for time, frame in PACKETS if frame[IP].src == CLIENT]
RECEIVED = [(time, frame) for time, frame in PACKETS if frame[IP].src != CLIENT]


def test_a_wrapped_ring_is_one_capture(meter, tmp_path):
    for number in range(12):
        (tmp_path / f"ring.pcap{(number + 5) % 12}").write_bytes(pcap(PACKETS[4 * number : 4 * number + 4]))
    (tmp_path / "ring.pcap12").write_bytes(pcap([]))
    stream = read_flows([tmp_path])
    assert pa.concat_tables(stream).to_pylist() == meter(PACKETS)[0]
    assert stream.receipt.notes == []


def test_a_taps_two_sides_join_whatever_their_formats_and_download_together(meter, save):
    paths = [save(gzip.compress(pcap([(time, frame[IP]) for time, frame in RECEIVED], 101))), save(pcapng(SENT))]
    stream = CaptureStream(paths, chunk_bytes=200)
    rows = pa.concat_tables(stream).to_pylist()
    assert rows == meter(PACKETS)[0]
    assert stream.receipt.coverage == Coverage()
    assert write_flow_packets(paths, rows[2], out := io.BytesIO()) == 8
    assert meter(out.getvalue())[0] == [rows[2]]


@given(st.lists(st.lists(st.integers(0, 30), max_size=12), min_size=2, max_size=5), st.integers(1, 200), st.randoms())
def test_frames_come_by_time_and_each_file_keeps_its_order(save, files, chunk_bytes, chance):
    paths = [save([(time, bytes([file, n])) for n, time in enumerate(times)]) for file, times in enumerate(files)]
    chance.shuffle(paths)
    merged = [
        (frame["time_ns"] // 10**9 - START, *data[frame["start"] :][:2].tolist())
        for data, frames in MergedFiles(paths, chunk_bytes)
        for frame in frames
    ]
    expected = sorted(
        (max(times[: n + 1]), times[0], file, n) for file, times in enumerate(files) for n in range(len(times))
    )
    assert merged == [(files[file][n], file, n) for _, _, file, n in expected]


def test_more_files_overlap_than_may_be_open_at_once(save):
    frame, limits = bytes(up("A")), resource.getrlimit(resource.RLIMIT_NOFILE)
    paths = [save([(file + 300 * turn, frame * 20) for turn in range(12)]) for file in range(300)]
    random.Random(0).shuffle(paths)
    # Earlier tests' databases are still open in this process.
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 200, limits[1]))
    try:
        times = [time for _, frames in MergedFiles(paths, 4096) for time in frames["time_ns"] // 10**9 - START]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert times == list(range(3600))


@pytest.mark.parametrize(
    ("content", "both_directions"),
    [
        (pcap(SENT), False),
        (pcap(RECEIVED), False),
        (pcap([(time, nflog(frame[IP])) for time, frame in PACKETS[:6]], 239), False),
        (pcap([(time, nflog(frame[IP])) for time, frame in PACKETS], 239), True),
        (pcap(PACKETS[:6]), True),
    ],
    ids=["clients", "servers", "a firewall's first packets", "a firewall's every packet", "unanswered SYNs"],
)
def test_a_capture_says_whether_it_sees_both_directions(save, content, both_directions):
    stream = CaptureStream([save(content)])
    (batch,) = stream
    assert Coverage.of(batch.schema) == stream.receipt.coverage == Coverage(both_directions=both_directions)
    assert any("only one direction" in note for note in stream.receipt.notes) != both_directions
    assert batch.num_rows == 6
