import socket
import sys
import time
from contextlib import ExitStack

import pyarrow as pa
import pytest
from scapy.layers.inet import IP, fragment
from scapy.layers.l2 import Dot1Q

from ml.errors import InputError
from ml.flows.capture.live.capture import LiveCapture, check_filter, list_interfaces
from tests.capture.traffic import ETHER, connection, counts, datagram, pick, timed, up
from tests.namespaces import namespaces  # noqa: F401
from tests.serving import eventually


@pytest.fixture
def pair(namespaces):  # noqa: F811
    with namespaces.victim.entered():
        yield namespaces


def test_a_bad_filter_is_refused_with_its_cause():
    check_filter("tcp port 80 and not host 192.0.2.1")
    with pytest.raises(InputError, match="syntax error"):
        check_filter("tcp port and")


def test_interfaces_are_listed_and_unusable_ones_are_explained(pair):
    assert [(found.name, found.addresses[0], found.up) for found in list_interfaces()] == [
        ("fg1", pair.victim.address, True),
        ("lo", "127.0.0.1", True),
    ]
    with pytest.raises(InputError, match="choose one of fg1, lo"), LiveCapture("absent"):
        pass
    pair.victim.run("ip", "link", "set", "fg1", "down")
    with pytest.raises(InputError, match="is down"), LiveCapture("fg1"):
        pass


def test_missing_rights_are_explained(pair):
    code = """
from ml.flows.capture.live import interfaces
try:
    interfaces.open_listener("lo")
except interfaces.InputError as error:
    print(interfaces.can_capture(), error)
"""
    answer = pair.victim.run("setpriv", "--bounding-set=-net_raw", sys.executable, "-c", code)
    assert answer.startswith("False Capturing on lo needs the CAP_NET_RAW")


def test_an_interface_gives_the_same_flows_as_a_file(pair, meter):
    frames = [*connection(), ETHER / Dot1Q(vlan=5) / up("S", port=2)[IP], *fragment(datagram(3000), 1400)]
    frames += [frame for port in range(5000, 5020) for frame in connection(port)]
    with LiveCapture("fg1") as capture:
        pair.attacker.send(frames)
        live = [row for row in capture.finish().to_pylist() if row["end_reason"] != "checkpoint"]
    untimed = [name for name in live[0] if not any(word in name for word in ("time", "duration", "gap", "active"))]
    assert sorted(pick(live, *untimed)) == sorted(pick(meter(timed(frames))[0], *untimed))


def test_flows_end_and_reach_checkpoints_by_the_clock(pair):
    with LiveCapture("fg1", "tcp") as capture:
        pair.attacker.send([up("S", port=1), datagram(), *connection()])
        rows, deadline = [], time.monotonic() + 8
        while len(rows) < 2 and time.monotonic() < deadline:
            rows += capture.poll(0.1).to_pylist()
        assert counts(rows) == [(1, 0, "checkpoint"), (5, 3, "fin")]
        counters = capture.counters()
        assert (counters.packets, counters.open_flows) == (9, 1)
        assert counters.last_packet_time >= rows[1]["time"]


def test_a_mirror_ports_duplicates_are_dropped_and_counted(pair):
    with LiveCapture("fg1") as capture:
        frames = [(bytes(frame), bytes(ETHER / Dot1Q(vlan=5) / frame[IP])) for frame in connection()[:5]]
        pair.attacker.send([copy for copies in frames for copy in copies])
        assert counts(capture.finish().to_pylist())[-1] == (3, 2, "capture end")
        assert capture.counters().skipped == {"duplicate of a packet just before": 5}


def test_loopback_packets_count_once(pair):
    with socket.socket(type=socket.SOCK_DGRAM) as own, LiveCapture("lo") as capture:
        own.bind(("127.0.0.1", 0))
        own.sendto(bytes(5000), own.getsockname())
        assert pick(capture.finish().to_pylist(), "src_packets", "src_bytes") == [(1, 5000)]


def test_every_packet_sent_is_metered_or_counted_as_dropped(pair):
    with LiveCapture("fg1", queue_packets=3000, ring_blocks=1) as capture:
        pair.attacker.send([bytes(datagram())] * 30_000)
        rows = pa.concat_tables([capture.poll(0), capture.finish()]).to_pylist()
        counters = capture.counters()
    assert counters.queue_drops > 0
    assert rows[-1]["src_packets"] + counters.queue_drops + counters.kernel_drops == 30_000


def test_a_filter_tells_vlans_apart(pair):
    tags = {1: ETHER, 10: ETHER / Dot1Q(vlan=10, prio=5), 20: ETHER / Dot1Q(vlan=20)}
    tags[3040] = ETHER / Dot1Q(vlan=30) / Dot1Q(vlan=40)
    expected = {
        "vlan 10": {10},
        "not vlan 10": {1, 20, 3040},
        "vlan": {10, 20, 3040},
        "not vlan": {1},
        "vlan 10 or vlan 20": {10, 20},
        "not vlan 10 and not vlan 20": {1, 3040},
        "not vlan 10 and tcp": {1, 20},
        "vlan 30 and vlan 40 and tcp": {3040},
        "not (src host 192.0.2.99 and tcp src port 8050) and (vlan 20 and tcp)": {20},
    }
    with ExitStack() as stack:
        captures = {
            each: stack.enter_context(LiveCapture("fg1", each, ring_blocks=4, max_flows=100)) for each in expected
        }
        pair.attacker.send([link / up("S", port=port)[IP] for port, link in tags.items()])
        assert {each: set(capture.finish()["src_port"].to_pylist()) for each, capture in captures.items()} == expected


def test_an_interface_that_is_down_or_has_no_link_says_so_and_delivers_again_once_it_is_up(pair):
    with LiveCapture("fg1", ring_blocks=4) as capture:
        for host, words in ((pair.victim, "fg1 is down"), (pair.attacker, "fg1 has no link")):
            host.run("ip", "link", "set", host.interface, "down")
            eventually(lambda words=words: words in capture.fault(), 5)
            host.run("ip", "link", "set", host.interface, "up")
            eventually(lambda: not capture.fault(), 5)
        pair.attacker.send([datagram()])
        assert capture.finish().num_rows == 1


def test_a_removed_interface_is_reported(pair):
    with LiveCapture("fg1") as capture:
        pair.victim.run("ip", "link", "delete", "fg1")
        with pytest.raises(InputError, match="was removed"):
            for _ in range(50):
                capture.poll(0.1)
