"""Hypothesis strategies for frames and capture files that start well formed and are then spoiled."""

from hypothesis import strategies as st
from scapy.layers import inet6
from scapy.layers.inet import ICMP, IP, UDP, fragment
from scapy.layers.l2 import ARP, GRE

from tests.capture.test_containers import CONTAINERS
from tests.capture.test_decoding import OUTER, SIX, WRAPPINGS
from tests.capture.traffic import ETHER, connection, datagram
from tests.security.hostile_tables import spoiled

LINKS = [0, 1, 9, 12, 14, 50, 51, 101, 104, 105, 108, 113, 117, 127, 228, 229, 239, 276, 9999]
TELLING = [
    *(bytes([value]) for value in (0, 1, 4, 6, 17, 41, 43, 44, 47, 51, 58, 59, 60, 132, 0x45, 0x4F, 0x60, 0xF0, 255)),
    *(value.to_bytes(2) for value in (0, 0x0800, 0x86DD, 0x0806, 0x6558, 0x8100, 0x8847, 0x8864, 0x880B, 0x88BE)),
    *(value.to_bytes(2) for value in (0x22EB, 0xAAAA, 0xFF03, 0xFFFF, 0x2000, 4789, 6081)),
]
"""Values on which the decoder branches."""
_ETHERNET = [
    *connection(),
    *fragment(datagram(60), 24),
    *fragment(OUTER / GRE() / datagram(60)[IP], 48),
    *inet6.fragment6(SIX / inet6.IPv6ExtHdrFragment(id=7) / UDP() / bytes(90), 110),
    SIX / inet6.IPv6ExtHdrRouting() / inet6.ICMPv6EchoRequest(),
    OUTER / ICMP(),
    ETHER / ARP(hwsrc=ETHER.src, psrc="192.0.2.1", pdst="192.0.2.2"),
]
SEEDS = [(link, bytes(frame)) for link, frame in [*WRAPPINGS.values(), *((1, frame) for frame in _ETHERNET)]]
FRAMES_AT_ONCE = 400
EXTRA_SEEDS = []
"""The starts of real captures, which a long run adds."""


@st.composite
def frames(draw):
    """A link type, and pairs of a time and a frame."""
    link, first = draw(st.sampled_from(SEEDS))
    relatives = [frame for kind, frame in SEEDS if kind == link]
    link = draw(st.sampled_from([link] * 2 * len(LINKS) + LINKS))
    chance, pace = draw(st.randoms(use_true_random=True)), draw(st.sampled_from([0, 0.001, 1, 200]))
    made, time = [], 0.0
    for _ in range(FRAMES_AT_ONCE):
        frame = bytearray(chance.choice([first, chance.choice(relatives)]))
        if chance.random() < 0.2:
            frame[chance.randrange(len(frame)) :] = chance.choice(relatives)[chance.choice([0, 12, 14, 34]) :]
        for _ in range(chance.randrange(5)):
            junk, at = chance.choice([chance.choice(TELLING), chance.randbytes(1)]), chance.randint(0, len(frame))
            frame[at : at + len(junk)] = junk
        time += chance.choice([pace] * 200 + [-pace, -1e5, 1e6])
        made.append((time, bytes(frame[: chance.choice([len(frame), chance.randint(1, len(frame) + 1)])])))
    return link, made


@st.composite
def captures(draw):
    return draw(spoiled(draw(st.sampled_from([*CONTAINERS.values(), *EXTRA_SEEDS]))))
