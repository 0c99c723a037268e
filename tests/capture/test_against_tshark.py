import io
import shutil
import subprocess
from collections import Counter

import pytest

from ml.errors import InputError
from ml.flows.capture.records import DUPLICATE, SKIP_REASONS
from ml.flows.packet_extraction import wireshark_filter, write_flow_packets

pytestmark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
FIELDS = """
    frame.protocols arp.opcode arp.src.proto_ipv4 arp.dst.proto_ipv4 ip.src ip.dst ip.id ip.frag_offset
    ipv6.src ipv6.dst ipv6.fraghdr.ident ipv6.fraghdr.offset
    tcp.srcport tcp.dstport tcp.stream udp.srcport udp.dstport communityid
"""
OPTIONS = ["-n", "-o", "ip.defragment:false", "-o", "ipv6.defragment:false", "--enable-protocol", "communityid"]


def dissect(path, *arguments):
    fields = [word for field in FIELDS.split() for word in ("-e", field)]
    command = ["tshark", "-r", path, *OPTIONS, *arguments, "-T", "fields", *fields]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [dict(zip(FIELDS.split(), (cell.split(",") for cell in line.split("\t")), strict=True)) for line in lines]


def endpoints(packet):
    """The kind and the two ends of the innermost headers that are not quoted by ICMP, or None."""
    layers = packet["frame.protocols"][0].split(":")
    layers = layers[: min((layers.index(name) + 1 for name in ("icmp", "icmpv6") if name in layers), default=None)]
    networks = [name for name in layers if name in ("ip", "ipv6", "arp")]
    if not networks or packet["arp.opcode"][0] in ("3", "4"):  # Reverse ARP is skipped.
        return None
    network, suffix = networks[-1], ".proto_ipv4" if networks[-1] == "arp" else ""
    hosts = [packet[f"{network}.{end}{suffix}"][networks.count(network) - 1] for end in ("src", "dst")]
    above = layers[len(layers) - layers[::-1].index(network) :]
    kind = next((name for name in above if name in ("tcp", "udp")), "arp" if network == "arp" else "other")
    ports = [0, 0]
    if kind in ("tcp", "udp"):
        ports = [int(packet[f"{kind}.{end}port"][layers.count(kind) - 1]) for end in ("src", "dst")]
    return kind, frozenset(zip(hosts, ports, strict=True))


def packets_by_flow(packets):
    """tshark's packets for each pair of ends. A later fragment goes with the first one of its datagram."""

    def fragment(packet, ipv4, ipv6):
        return packet[ipv4][0] + packet[ipv6][0]

    def datagram(packet):
        return fragment(packet, "ip.src", "ipv6.src"), fragment(packet, "ip.id", "ipv6.fraghdr.ident")

    def is_later(packet):
        return int(fragment(packet, "ip.frag_offset", "ipv6.fraghdr.offset") or 0) > 0

    firsts = {datagram(packet): packet for packet in packets if not is_later(packet)}
    owners = [firsts.get(datagram(packet)) if is_later(packet) else packet for packet in packets]
    return Counter(filter(None, (endpoints(packet) for packet in owners if packet)))


def key(row):
    kind = {6: "tcp", 17: "udp", 2054: "arp"}.get(row["protocol"], "other")
    ends = ((row[f"{end}_ip"], row[f"{end}_port"] if kind in ("tcp", "udp") else 0) for end in ("src", "dst"))
    return kind, frozenset(ends)


def test_every_format_agrees_on_packets_and_on_each_flow(reference, meter):
    paths = sorted((reference / "captures" / "formats").iterdir())
    assert paths
    for path in paths:
        packets = [packet for packet in dissect(path) if packet["frame.protocols"] != ["data"]]  # Custom blocks.
        if not (theirs := packets_by_flow(packets)):
            with pytest.raises(InputError, match="holds no"):
                meter(path)
            continue
        rows, receipt = meter(path)
        ours = Counter()
        for row in rows:
            ours[key(row)] += row["src_packets"] + row["dst_packets"]
        # tshark counts each duplicate, and an offloaded segment once.
        assert ours.keys() == theirs.keys(), path.name
        assert (theirs - ours).total() == receipt.skipped[SKIP_REASONS[DUPLICATE]], path.name
        assert (ours - theirs).total() == receipt.packets - len(packets), path.name
        assert rows == meter(path, chunk_bytes=509)[0], path.name


def test_connections_and_community_ids_agree(reference, meter):
    path = reference / "captures" / "attacks" / "ftp-bruteforce.pcap"
    streams = Counter((packet["tcp.stream"][0], packet["communityid"][0]) for packet in dissect(path))
    ours = sorted((row["community_id"], row["src_packets"] + row["dst_packets"]) for row in meter(path)[0])
    assert ours == sorted((community_id, count) for (_, community_id), count in streams.items())


@pytest.mark.parametrize(("name", "protocol"), [("sll", 6), ("sll", 2054), ("ipv6-web", 17), ("vlan", 1), ("gre", 17)])
def test_the_filter_and_the_download_hold_the_packets_of_the_flow(reference, meter, save, name, protocol):
    path = reference / "captures" / "formats" / f"{name}.pcap"
    row = next(row for row in meter(path)[0] if row["protocol"] == protocol)
    out = io.BytesIO()
    write_flow_packets([path], row, out)
    filtered, written = dissect(path, "-Y", wireshark_filter(row)), dissect(save(out.getvalue()))
    assert len(filtered) == row["src_packets"] + row["dst_packets"]
    assert list(map(endpoints, filtered)) == list(map(endpoints, written))
    if name != "gre":
        assert {packet["communityid"][0] for packet in written} == {row["community_id"] or ""}
