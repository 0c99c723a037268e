import base64
import hashlib
import ipaddress
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.contrib.geneve import GENEVE
from scapy.contrib.mpls import MPLS
from scapy.layers import inet6
from scapy.layers.dot11 import Dot11, Dot11QoS, RadioTap
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, GRE, LLC, SNAP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Loopback
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.vxlan import VXLAN

from ml.flows.packet_extraction import flow_packets
from tests.capture.traffic import CLIENT, ETHER, SERVER, datagram, nflog, pcap, pick, timed, up

INNER = up("S", 25)[IP]
OUTER = ETHER / IP(src="10.0.0.1", dst="10.0.0.2")
SIX = ETHER / IPv6(src="2001:db8::1", dst="2001:db8::2")
FRAMED = bytes(ETHER / INNER)
WIFI = Dot11(type=2, subtype=8) / Dot11QoS() / LLC() / SNAP() / INNER
WRAPPINGS = {
    "padded Ethernet": (1, FRAMED + bytes(9)),
    "cooked": (113, CookedLinux() / INNER),
    "cooked v2": (276, CookedLinuxV2() / INNER),
    "raw": (101, INNER),
    "loopback": (0, Loopback(type=2) / INNER),
    "wireless": (127, RadioTap() / WIFI),
    "stacked VLANs": (1, ETHER / Dot1AD() / Dot1Q() / Dot1Q() / INNER),
    "MPLS": (1, ETHER / MPLS(s=0) / MPLS(s=1) / INNER),
    "MPLS pseudowire": (1, ETHER / MPLS(s=1) / (bytes(4) + FRAMED)),
    "PPPoE": (1, ETHER / Dot1Q() / PPPoE() / PPP() / INNER),
    "GRE": (1, OUTER / GRE(chksum_present=1, key_present=1, seqnum_present=1) / INNER),
    "ERSPAN I": (1, OUTER / GRE(proto=0x88BE) / FRAMED),
    "ERSPAN II": (1, OUTER / GRE(proto=0x88BE, seqnum_present=1) / (b"\x10" + bytes(7) + FRAMED)),
    "ERSPAN III": (1, OUTER / GRE(proto=0x22EB) / (b"\x20" + bytes(10) + b"\x01" + bytes(8) + FRAMED)),
    "VXLAN": (1, SIX / UDP(sport=5, dport=4789) / VXLAN(flags=8) / FRAMED),
    "Geneve": (1, OUTER / UDP(sport=5, dport=6081) / GENEVE(proto=0x6558) / FRAMED),
    "IP in IPv6": (1, SIX / inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrDestOpt() / INNER),
    "TZSP": (1, OUTER / UDP(sport=5, dport=37008) / (b"\x01\x00\x00\x01\x00\x29\x02\x01\x01\x01" + FRAMED)),
    "TZSP on another port": (1, OUTER / UDP(sport=5, dport=9000) / (b"\x01\x00\x00\x01\x01" + FRAMED)),
    "TZSP of Wi-Fi": (1, OUTER / UDP(sport=5, dport=37008) / b"\x01\x01\x00\x12\x01" / WIFI),
    "NFLOG": (239, nflog(INNER, "<")),
    "big-endian NFLOG": (239, nflog(INNER, ">")),
    "pflog of FreeBSD": (117, b"\x45\x02" + bytes(70) + bytes(INNER)),
    "pflog of OpenBSD": (117, b"\x64\x02" + bytes(98) + bytes(INNER)),
    "pktmon on Wi-Fi": (1, WIFI),
    "pktmon on protected Wi-Fi": (1, Dot11(type=2, FCfield=0x42) / bytes(LLC() / SNAP() / INNER)),
    "pktmon on a VPN": (1, INNER),
    "length left to offload": (1, FRAMED[:16] + bytes(2) + FRAMED[18:]),
}
SIZES = ("src_packets", "dst_packets", "src_bytes")


@pytest.mark.parametrize("name", WRAPPINGS)
def test_the_innermost_packet_makes_the_flow(meter, name):
    link, frame = WRAPPINGS[name]
    rows, _ = meter(pcap([(0, frame)], link))
    assert pick(rows, "src_ip", "src_port", "dst_ip", "dst_port", "src_bytes") == [(CLIENT, 40000, SERVER, 80, 25)]


@pytest.mark.parametrize("name", WRAPPINGS)
def test_cut_and_mutated_frames_are_all_accounted_for(meter, name):
    link, frame = WRAPPINGS[name]
    data, chance = bytes(frame), random.Random(0)
    frames = [data[:size] for size in range(1, len(data))]
    for _ in range(300):
        mutant = bytearray(data)
        for _ in range(3):
            mutant[chance.randrange(len(data))] = chance.choice(
                [0, 1, 4, 44, 47, 0x45, 0x60, 255, chance.randrange(256)]
            )
        frames.append(mutant[: chance.randint(len(data) // 2, len(data))])
    # With one byte a chunk, each frame ends its buffer, where a bounds check would catch a read past it.
    _, receipt = meter(pcap(timed(frames), link), chunk_bytes=1, pieces=True)
    assert receipt.packets >= len(frames)  # A mutated length may make a segment look offloaded.


@pytest.mark.parametrize("name", ["TZSP", "NFLOG", "pflog of FreeBSD", "pktmon on Wi-Fi", "pktmon on a VPN"])
def test_a_wrapped_packet_is_shown_with_its_own_headers(meter, save, name):
    link, frame = WRAPPINGS[name]
    path = save(pcap([(0, frame)], link))
    (packet,) = flow_packets([path], meter(path)[0][0], 1)
    assert [layer.fields["sport"] for layer in packet.layers if layer.name == "TCP"] == ["40000"]


def test_a_tunnel_port_without_a_tunnel_is_an_ordinary_flow(meter):
    rows, _ = meter([(0, datagram(0, service=4789) / (b"\xff" * 40))])
    assert pick(rows, "dst_port", "src_bytes") == [(4789, 40)]


def test_skipped_packets_have_their_reasons(meter):
    frames = [ETHER / LLC() / bytes(40), FRAMED[:30], up("S", dataofs=2), ETHER / IP(src=CLIENT, dst=SERVER, len=8)]
    assert meter(timed([*frames, datagram()]))[1].skipped == {
        "not IP or ARP": 1,
        "headers cut off": 1,
        "impossible lengths": 2,
    }


@given(st.permutations(range(4)), st.sampled_from([4, 6, "tunnel"]), st.sampled_from([50, 1 << 20]))
def test_fragments_join_their_flow_in_any_order(meter, order, kind, chunk_bytes):
    whole = datagram(3500)
    if kind == 6:
        parts = inet6.fragment6(SIX / inet6.IPv6ExtHdrFragment(id=7) / whole[UDP], 1100)
    else:
        parts = fragment(whole if kind == 4 else OUTER / GRE() / whole[IP], 1000)
    rows, _ = meter(timed(parts[index] for index in order), chunk_bytes=chunk_bytes)
    assert pick(rows, "dst_port", *SIZES) == [(9999, 4, 0, 3500)]


def test_fragments_without_a_first_part_are_skipped_until_they_are_a_flood(meter):
    orphans = [bytes(fragment(datagram(2000), 1000)[1])] * 1500
    rows, receipt = meter(timed([*orphans, up("S")]))
    assert (len(rows), receipt.skipped) == (1, {"fragment whose first part is missing": 1500})
    rows, receipt = meter(timed(orphans, gap=0.001))
    assert pick(rows, "dst_port", *SIZES) == [(0, 476, 0, 476_000)]
    assert receipt.skipped == {"fragment whose first part is missing": 1024}


def test_requests_and_replies_pair_up(meter):
    there, back = ETHER / IP(src=CLIENT, dst=SERVER), ETHER / IP(src=SERVER, dst=CLIENT)
    ask, answer = ETHER / ARP(psrc=CLIENT, pdst=SERVER, hwsrc=ETHER.src), ARP(op=2, psrc=SERVER, pdst=CLIENT)
    answer.hwsrc = ETHER.dst
    rows, _ = meter(timed([back / ICMP(type=0), there / ICMP(), back / ICMP(), ask, ETHER / answer]))
    assert pick(rows, "protocol", "src_ip", "src_port", "src_packets", "dst_packets") == [
        (1, CLIENT, 8, 1, 1),
        (1, SERVER, 8, 1, 0),
        (2054, CLIENT, None, 1, 1),
    ]
    assert rows[2]["community_id"] is None


GROUPS = st.lists(st.sampled_from([0, 0, 1, 0xAB, 0xF00, 0xFE80]), min_size=8, max_size=8)
SIXES = GROUPS.map(lambda groups: ipaddress.IPv6Address(struct.pack(">8H", *groups)))


@given(st.tuples(SIXES, SIXES) | st.tuples(*[st.ip_addresses(v=4)] * 2), st.tuples(*[st.integers(0, 65535)] * 2))
def test_addresses_and_community_ids_follow_their_standards(meter, hosts, ports):
    network = (IP if hosts[0].version == 4 else IPv6)(src=str(hosts[0]), dst=str(hosts[1]))
    rows, _ = meter([(0, ETHER / network / TCP(sport=ports[0], dport=ports[1]))])
    low, high = sorted(zip(hosts, ports, strict=True))
    digest = hashlib.sha1(bytes(2) + low[0].packed + high[0].packed + struct.pack(">BxHH", 6, low[1], high[1]))
    expected = (*map(str, hosts), "1:" + base64.b64encode(digest.digest()).decode())
    assert pick(rows, "src_ip", "dst_ip", "community_id") == [expected]
