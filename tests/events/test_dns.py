import socket

import pytest

from ml.events.table import LONGEST_TEXT
from tests.capture.traffic import CLIENT, SERVER
from tests.events.messages import answer, labels, question, sized
from tests.events.reading import columns, conversation, datagram, events_in

ASKED = question(b"WWW.Example.org")
ADDRESS = (1, socket.inet_aton("203.0.113.9"))


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_question_and_its_answer_are_one_row_on_any_port(tmp_path, transport):
    alias, exchange = (5, b"\x03cdn\xc0\x10"), (15, b"\0\x0a" + labels(b"mx.test"))
    given = answer(ASKED, alias, (16, b"\x06secret"), ADDRESS, (28, bytes(15) + b"\x01"), exchange)
    framed = sized if transport == "tcp" else bytes
    [event] = conversation(tmp_path, [(True, framed(ASKED)), (False, framed(given))], transport, size=20)
    assert event["answers"] == ["cdn.example.org", "203.0.113.9", "::1", "mx.test"]
    assert columns([event], "kind", "src_ip", "name", "operation", "status", "request_bytes", "response_bytes") == [
        ("dns", CLIENT, "www.example.org", "A", "NOERROR", len(ASKED), len(given))
    ]


def test_answers_find_their_own_questions(tmp_path):
    other, lost, refused = question(b"b.test", 65399), question(b"lost.test"), question(b"no.test", 16, number=9)
    turns = [(True, ASKED), (True, other), (True, lost), (True, refused), (False, b"\0\x09\x81\x85" + bytes(8))]
    turns += [(False, answer(ASKED, ADDRESS)), (False, answer(other, code=3)), (False, answer(ASKED))]
    assert columns(conversation(tmp_path, turns, "udp", 53), "name", "operation", "status", "detail") == [
        ("www.example.org", "A", "NOERROR", None),
        ("b.test", "TYPE65399", "NXDOMAIN", None),
        ("lost.test", "A", None, None),
        ("no.test", "TXT", "REFUSED", None),
        ("www.example.org", "A", "NOERROR", "second answer"),
    ]


def test_the_one_who_asks_is_the_client_even_between_name_servers(tmp_path):
    frames = [datagram(True, answer(ASKED), 53, 53), datagram(True, ASKED, 53, 53), datagram(False, ASKED, 53, 53)]
    assert columns(events_in(tmp_path, frames), "src_ip") == [(SERVER,), (CLIENT,), (SERVER,)]


def test_a_slow_answer_repeats_its_question_and_is_marked_late(tmp_path):
    others = [datagram(True, question(b"a.test", number=number), 53) for number in (1, 2)]
    events = events_in(tmp_path, [datagram(True, ASKED, 53), *others, datagram(False, answer(ASKED), 53)], gap=50)
    assert set(columns(events[:2], "name", "status", "late")) == {
        ("www.example.org", None, None),
        ("www.example.org", "NOERROR", True),
    }


def test_local_name_services_are_told_apart(tmp_path):
    encoded = bytes(65 + half for letter in b"FILESERVER     \x20" for half in divmod(letter, 16))
    netbios = question(encoded, 32)
    reply = netbios[:2] + b"\x85\0\0\0\0\x01" + netbios[8:] + bytes(4) + sized(b"\0\0" + ADDRESS[1])
    frames = [datagram(True, netbios, 137), datagram(False, reply, 137), datagram(True, question(b"wpad"), 5355)]
    frames.append(datagram(True, question("Zoë.local".encode(), 255), 5353))
    assert columns(events_in(tmp_path, frames), "name", "operation", "detail", "answers") == [
        ("fileserver", "NB", "nbns", ["203.0.113.9"]),
        ("wpad", "A", "llmnr", None),
        ("zoë.local", "ANY", "mdns", None),
    ]


def test_a_binary_name_is_escaped_and_keeps_its_domain(tmp_path):
    [event] = conversation(tmp_path, [(True, question(b".".join([b"\xf0\0" * 30] * 4) + b".t.test"))], "udp", 53)
    assert event["name"].endswith(r"\xf0\x00.t.test")
    assert len(event["name"]) == LONGEST_TEXT


def test_a_name_that_points_at_itself_spoils_only_its_record(tmp_path):
    looping = (5, (0xC000 + len(ASKED) + 12).to_bytes(2))
    [event] = conversation(tmp_path, [(True, ASKED), (False, answer(ASKED, looping, ADDRESS))], "udp", 53)
    assert event["answers"] == ["203.0.113.9"]


def test_more_questions_than_can_wait_are_all_reported(tmp_path):
    turns = [(True, b"".join(sized(question(b"n%d.test" % number, number=number)) for number in range(9000)))]
    assert sorted(event["name"] for event in conversation(tmp_path, turns)) == sorted(f"n{n}.test" for n in range(9000))
