import random

import pytest
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

from ml.flows.packet_extraction import flow_packets
from tests.capture.traffic import CLIENT, ETHER, SERVER, connection, counts, datagram, pcap, pick, timed, up

DUPLICATE = "duplicate of a packet just before"
SIX = ETHER / IPv6(src="2001:db8::1", dst="2001:db8::2")
FRAMES = [
    ETHER / ARP(psrc=CLIENT, pdst=SERVER, hwsrc=ETHER.src),
    *connection()[:7],
    *fragment(datagram(3000), 1000),
    SIX / UDP(sport=5000, dport=9) / bytes(99),
    SIX / TCP(flags="A"),
]


def routed(frame):
    copy = Ether(bytes(frame))
    copy.src = "02:00:00:00:00:99"
    if IP in copy:
        copy.ttl, copy.chksum = 63, None
    return copy


COPIES = {
    "the same frame": (lambda frame: frame, [20e-6]),
    "another VLAN": (lambda frame: ETHER / Dot1Q(vlan=7) / frame.payload, [0.004]),
    "routed": (routed, [0.008]),
    "at every driver": (lambda frame: frame, [step * 5e-6 for step in range(1, 8)]),
}


@pytest.mark.parametrize("snap", [65535, 96])
@pytest.mark.parametrize("name", COPIES)
def test_copies_are_dropped_and_counted(meter, name, snap):
    copied, delays = COPIES[name]
    packets = timed(FRAMES, gap=0.002)
    copies = [(time + delay, copied(frame)) for time, frame in packets for delay in delays]
    rows, receipt = meter(pcap(sorted(packets + copies, key=lambda pair: pair[0]), snap=snap), chunk_bytes=300)
    assert rows == meter(packets)[0]
    assert receipt.skipped == {DUPLICATE: len(copies)}
    assert f"Duplicates were dropped, {len(copies)} of" in receipt.notes[0]


def numbered(frame, identifier):
    frame[IP].id = identifier
    return frame


def flood(gaps, frame):
    now = 0
    return [(now := now + gap, frame()) for gap in gaps]


CHANCE, SYN = random.Random(0), bytes(up("S"))
REPEATS = {
    "a quick retransmission": timed([numbered(up("PA", 9), number) for number in (7, 8)], gap=1e-4),
    "a retransmission without an identifier": timed([SIX / TCP(flags="PA") / b"data"] * 3, gap=0.2),
    "ACKs that report a loss": timed([SIX / TCP(flags="S"), *[SIX / TCP(flags="A")] * 4], gap=1e-5),
    "resets": timed([up("S"), *[numbered(up("R"), 0)] * 3], gap=1e-6),
    "datagrams that end differently": timed([datagram(500) / UDP(chksum=0, len=n) for n in (1, 2)], gap=1e-5),
    "a fast flood": timed([SYN] * 500, gap=1e-6),
    "a slow flood": timed([SYN] * 50, gap=0.003),
    "an irregular flood": flood([CHANCE.expovariate(200) for _ in range(300)], lambda: SYN),
    "a flood with random TTLs": flood([1e-4] * 300, lambda: SYN[:22] + CHANCE.randbytes(1) + SYN[23:]),
    "a flood with random MACs": flood([1e-4] * 300, lambda: SYN[:6] + CHANCE.randbytes(6) + SYN[12:]),
}


@pytest.mark.parametrize("name", REPEATS)
def test_what_the_sender_repeated_is_kept(meter, name):
    rows, receipt = meter(REPEATS[name], chunk_bytes=100)
    assert pick(rows, "src_packets") == [(len(REPEATS[name]),)]
    assert not any("out of order" in note for note in receipt.notes)
    assert rows == meter(REPEATS[name])[0]


def test_a_mirrored_flood_counts_once_and_its_packets_can_be_found(meter, save):
    path = save(timed([SYN, bytes(routed(up("S")))] * 40, gap=1e-5))
    rows, _ = meter(path)
    assert counts(rows) == [(40, 0, "capture end")]
    assert [packet.number for packet in flow_packets([path], rows[0], 99)] == list(range(1, 80, 2))


def test_a_senders_repeats_count_once_each_where_everything_is_mirrored(meter):
    packets = timed([*(numbered(up("A", 9), number) for number in range(2, 40)), *[up("R")] * 5], gap=0.02)
    doubled = [(time + delay, frame) for time, frame in packets for delay in (0, 2e-5)]
    assert meter(doubled)[0] == meter(packets)[0]


def test_the_cicids2017_profile_keeps_duplicates_as_the_dataset_did(meter):
    assert pick(meter(timed([SYN] * 2, gap=1e-5), profile="cicids2017")[0], "src_packets") == [(2,)]
