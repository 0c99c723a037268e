"""ARP, ICMP, and the protocols that are only named."""

import random
import socket
import struct

import pytest

from ml.events.icmp import MOST_A_MINUTE
from tests.capture.traffic import CLIENT, SERVER
from tests.events.reading import columns, conversation, events_in, frame


def arp(operation, mac, sender, target):
    addresses = bytes([2, 0, 0, 0, 0, mac]) + socket.inet_aton(sender) + bytes(6) + socket.inet_aton(target)
    return bytes(12) + b"\x08\x06\0\x01\x08\0\x06\x04\0" + bytes([operation]) + addresses


def echo(is_request, number, data):
    return frame(is_request, 1, struct.pack("!B5xH", 8 * is_request, number) + data)


def test_an_arp_claim_is_reported_when_new_or_changed_and_once_a_minute(tmp_path):
    asking, honest, false = arp(1, 1, CLIENT, SERVER), arp(2, 2, SERVER, CLIENT), arp(2, 3, SERVER, CLIENT)
    frames = [asking, honest, honest, false, asking, arp(1, 4, "0.0.0.0", SERVER), asking]
    assert columns(events_in(tmp_path, frames, gap=11), "operation", "mac", "address", "src_ip", "dst_ip") == [
        ("request", "02:00:00:00:00:01", CLIENT, CLIENT, SERVER),
        ("reply", "02:00:00:00:00:02", SERVER, SERVER, CLIENT),
        ("reply", "02:00:00:00:00:03", SERVER, SERVER, CLIENT),
        ("request", "02:00:00:00:00:01", CLIENT, CLIENT, SERVER),
    ]


def test_pings_differ_from_echoes_that_carry_data(tmp_path):
    noise = random.Random(1).randbytes
    linux, windows = noise(16) + bytes(range(16, 56)), b"abcdefghijklmnopqrstuvwabcdefghi"
    frames = [echo(True, 1, linux), echo(False, 1, linux), echo(True, 2, windows)]
    frames += [echo(True, 3, noise(90)), echo(False, 3, noise(90)), echo(False, 4, noise(70))]
    assert columns(events_in(tmp_path, frames), "src_ip", "status", "detail", "request_bytes", "response_bytes") == [
        (CLIENT, "echoed", "repeated", 56, 56),
        (CLIENT, None, "repeated", 32, None),
        (CLIENT, "different", "varied", 90, 90),
        (CLIENT, None, "varied", None, 70),
    ]


def test_a_ping_flood_gives_a_bounded_number_of_rows_a_minute(tmp_path):
    frames = [echo(is_request, number, b"") for number in range(1000) for is_request in (True, False)]
    events = events_in(tmp_path, frames, gap=0.05)
    assert columns(events, "status") == [("echoed",)] * 2 * MOST_A_MINUTE


@pytest.mark.parametrize(
    ("transport", "said", "service"),
    [
        ("tcp", b"\x03\0\0\x13\x0e\xe0\0\0\0\0\0\x01\0\x08\0\x03\0\0\0", "rdp"),
        ("tcp", b"\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\0\x80\0", "ldap"),
        ("tcp", b"\x17\x03\x03\0\x20" + bytes(32), "tls"),
        ("tcp", b"\x99" * 30_000, "unknown"),
        ("tcp", b"Microsoft Windows [Version 10.0.19045]\r\n", "shell"),
        ("tcp", b"bash: no job control in this shell\n", "shell"),
        ("tcp", b"\x46\x12\x03\0MZARUH\x89\xe5\0\0", "executable"),
        ("udp", b"\x01\0\0\0" + b"\x55" * 144, "wireguard"),
        ("udp", b"\x23" + bytes(47), "ntp"),
        ("udp", bytes(64), "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flow_without_other_events_has_one_service_row_whatever_its_port(tmp_path, transport, said, service):
    events = conversation(tmp_path, [(True, said), (False, b"\x99"), (True, said)], transport, port=53)
    assert columns(events, "kind", "operation") == [("service", service)]


def test_a_netbios_datagram_names_its_sender(tmp_path):
    letters = bytes(65 + half for byte in b"JO-PC".ljust(16) for half in divmod(byte, 16))
    events = conversation(tmp_path, [(True, b"\x11\x02" + bytes(12) + b"\x20" + letters + b"\0")], "udp", 138)
    assert columns(events, "operation", "name") == [("netbios", "jo-pc")]
