import hashlib

import pytest

from tests.events import messages
from tests.events.messages import client_hello, crypto_frame, quic_initial, record, server_hello
from tests.events.reading import columns, conversation, events_in, segments

HELLO = client_hello()
JA3 = (
    "771,4865-4866-4867-49195-49199-49196-49200-52393-52392-49171-49172-156-157-47-53,"
    "27-51-17513-23-45-5-35-18-65281-21-16-13-43-11-10-0,29-23,0"
)


@pytest.mark.parametrize("size", [3, 1460])
def test_a_hello_over_several_records_and_segments_gives_its_name_and_fingerprints(tmp_path, size):
    turns = [(True, record(HELLO[:50]) + record(HELLO[50:])), (False, record(server_hello(b"\0\x2b\0\x02\x03\x04")))]
    assert columns(conversation(tmp_path, turns, size=size), "kind", "name", "operation", "alpn", "ja3", "ja4") == [
        ("tls", "mail.example.org", "TLS 1.3", "h2", hashlib.md5(JA3.encode()).hexdigest(), "t" + messages.JA4)
    ]


def test_a_clear_certificate_is_described(tmp_path):
    encoded = messages.certificate()
    [event] = conversation(
        tmp_path, [(True, record(HELLO)), (False, record(server_hello() + messages.certificates(encoded)))]
    )
    assert columns([event], "operation", "certificate_subject", "certificate_issuer", "certificate_sha256") == [
        ("TLS 1.2", "CN=example.org,O=Example", "CN=Issuer", hashlib.sha256(encoded).hexdigest())
    ]
    assert (str(event["certificate_from"].date()), event["certificate_until"].year) == ("2020-01-02", 2021)


def test_a_certificate_that_cannot_be_parsed_still_has_its_fingerprint(tmp_path):
    flight = record(server_hello()) + record(messages.certificates(b"junk"))
    events = conversation(tmp_path, [(True, record(HELLO)), (False, flight)])
    assert columns(events, "certificate_subject", "certificate_sha1") == [(None, hashlib.sha1(b"junk").hexdigest())]


def test_a_cut_hello_gives_no_wrong_name_or_fingerprint(tmp_path):
    hello = record(client_hello(padding=0))
    events = events_in(tmp_path, segments([(True, hello)]), snap=54 + len(hello) - 4)
    assert columns(events, "kind", "name", "ja3") == [("tls", None, None)]


def test_a_hello_after_another_protocol_is_found(tmp_path):
    turns = [(False, b"* OK IMAP ready\r\n"), (True, b"a STARTTLS\r\n"), (False, b"a OK\r\n"), (True, record(HELLO))]
    for chunk_bytes in (97, 1 << 20):
        events = events_in(tmp_path, segments(turns), chunk_bytes=chunk_bytes)
        assert columns(events, "operation", "name") == [("imap", None), ("TLS 1.3", "mail.example.org")]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"version": 0x6B3343CF, "salt": "0dede3def700a6db819381be6e269dcbf9bd2ed9"},
        {"version": 0xFF00001D, "salt": "afbfec289993d24c9e9786f19c6111e04390a899"},
    ],
)
def test_a_quic_hello_in_shuffled_frames_and_packets_is_put_together(tmp_path, keys):
    first = quic_initial(crypto_frame(HELLO, 1500, 3000) + b"\x01\0\0" + crypto_frame(HELLO, 0, 60), 0, **keys)
    second = quic_initial(b"\x02\0\0\0\0" + crypto_frame(HELLO, 40, 1500), 1, **keys)
    events = conversation(tmp_path, [(True, first), (True, first), (True, second), (True, second)], "udp")
    assert columns(events, "kind", "operation", "name", "ja4") == [
        ("tls", "QUIC", "mail.example.org", "q" + messages.JA4)
    ]
