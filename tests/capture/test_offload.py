import io
import random

import pytest
from scapy.layers.inet import IP, TCP

from ml.flows.packet_extraction import write_flow_packets
from tests.capture.traffic import ETHER, datagram, down, pcap, pick, timed, up

STAMPS = [("NOP", None), ("NOP", None), ("Timestamp", (1, 1))]


def handshake(client, server):
    return [up("S", options=[("NOP", None), ("MSS", client)]), down("SA", options=[("MSS", server)])]


@pytest.mark.parametrize("length_field", [True, False])
def test_offloaded_segments_give_the_flow_that_the_wire_gives(meter, save, length_field):
    opening, sizes = timed(handshake(1460, 1400)), [1388] * 20 + [500]
    wire = [(1, up("A" if size > 500 else "PA", size, seq=n, options=STAMPS)) for n, size in enumerate(sizes)]
    whole = up("PA", sum(sizes), options=STAMPS)
    whole[IP].len = None if length_field else 0
    path = save(pcap([*opening, (1, whole)], snap=96))
    rows, receipt = meter(path)
    assert rows == meter(opening + wire)[0]
    assert "1 of the frames, were counted as the 21 packets" in receipt.notes[0]
    assert write_flow_packets([path], rows[0], io.BytesIO()) == 3


def quic(*sizes):
    return b"".join(
        bytes([0x40 + n]) + b"connect1" + random.Random(n).randbytes(size - 9) for n, size in enumerate(sizes)
    )


LARGEST_AND_COUNT = {
    "no handshake": ([up("A", 14600)], (1460, 10)),
    "jumbo frames": ([*handshake(8960, 8960), up("A", 8960), up("A", 3000)], (8960, 3)),
    "jumbo frames in mid-stream": ([up("A", 8960), up("A", 3000), up("A", 17920)], (8960, 4)),
    "an MSS lowered by a firewall": ([*handshake(1380, 1460), up("A", 1460)], (1460, 2)),
    "a forged tiny MSS": ([*handshake(1, 1), up("A", 5360)], (536, 11)),
    "loopback": ([ETHER / IP(src="127.0.0.1", dst="127.0.0.53") / TCP(flags="A") / bytes(30000)], (30000, 1)),
    "joined QUIC datagrams": ([datagram(0) / quic(1252, 1252, 1252, 300)], (1252, 4)),
    "a jumbo datagram": ([datagram(8000)], (8000, 1)),
    "a datagram that no link carries": ([datagram(14720)], (1472, 10)),
}


@pytest.mark.parametrize("name", LARGEST_AND_COUNT)
def test_the_size_on_the_wire_follows_from_the_evidence(meter, name):
    frames, expected = LARGEST_AND_COUNT[name]
    assert pick(meter(timed(frames))[0], "flowglass:src_length_max", "src_packets") == [expected]


def test_the_cicids2017_profile_counts_frames_as_the_dataset_did(meter):
    rows, _ = meter(timed([up("S"), up("A", 14600)]), profile="cicids2017")
    assert pick(rows, "src_packets", "src_bytes") == [(2, 14606)]
