import gzip
import re

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ml.events.file_types import file_type
from ml.events.http_headers import USED, scan_head
from ml.runtime.byte_spans import bytes_at, span
from ml.runtime.jit import kernel
from tests.events.messages import EXECUTABLE, chunked, client_hello, get, record, response
from tests.events.reading import columns, conversation, events_in, segments

PROGRAM = "application/x-dosexec"


def test_a_request_and_its_response_are_one_row_without_secrets(tmp_path):
    headers = b"User-Agent: curl/8\r\nCookie: id=hunter2\r\nAuthorization: Basic hunter2\r\nContent-Length: 11\r\n"
    request = (
        b"POST /in;s=hunter2?u=hunter2&p=hunter2 HTTP/1.1\r\nhost: Example.ORG:81\r\n%b\r\nPK\3\4hunter2" % headers
    )
    [event] = conversation(tmp_path, [(True, request), (False, response(b"<html>no", 401, b"Server: nginx\r\n"))])
    assert "hunter2" not in str(event)
    assert event == event | {
        "name": "example.org",
        "operation": "POST",
        "resource": "/in;s=?u=&p=",
        "status": "401",
        "outcome": "failure",
        "client_software": "curl/8",
        "server_software": "nginx",
        "header_names": "host,User-Agent,Cookie,Authorization,Content-Length",
        "sent_file_type": "application/zip",
        "file_type": "text/html",
        "request_bytes": 11,
        "response_bytes": 8,
    }


@pytest.mark.parametrize("size", [7, 1460])
def test_pipelined_requests_get_their_own_bodies_however_those_are_coded(tmp_path, size):
    packed = gzip.compress(EXECUTABLE)
    requests = get(b"/a") + b"HEAD /b HTTP/1.1\r\n\r\n" + get(b"/c", b"") + get(b"/d") + get(b"/e")
    responses = [
        b"HTTP/1.1 100 Continue\r\n\r\n" + response(EXECUTABLE, more=b"Content-Type: image/png\r\n"),
        b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n",
        chunked(EXECUTABLE, 1),
        chunked(packed, 100, b"Content-Encoding: gzip\r\n"),
        b"HTTP/1.0 200 OK\n\n\x7fELF....",
    ]
    events = conversation(tmp_path, [(True, requests), (False, b"".join(responses))], size=size)
    assert sorted(columns(events, "resource", "name", "file_type", "response_bytes")) == [
        ("/a", "example.org", PROGRAM, len(EXECUTABLE)),
        ("/b", None, None, 0),
        ("/c", "", PROGRAM, len(EXECUTABLE)),
        ("/d", "example.org", PROGRAM, len(packed)),
        ("/e", "example.org", "application/x-executable", 8),
    ]


def test_a_proxy_shows_the_real_hosts(tmp_path):
    connect = b"CONNECT mail.example.org:443 HTTP/1.1\r\n\r\n"
    turns = [(True, get(b"http://me:secret@[2001:DB8::1]:81/x", b"decoy")), (False, response())]
    turns += [(True, connect), (False, response(b"who?", 407)), (True, connect + record(client_hello()))]
    events = conversation(tmp_path, [*turns, (False, b"HTTP/1.1 200 OK\r\n\r\n")])
    assert columns(events, "operation", "name", "status", "detail") == [
        ("GET", "2001:db8::1", "200", "proxied"),
        ("CONNECT", "mail.example.org", "407", "proxied"),
        ("CONNECT", "mail.example.org", "200", "proxied"),
        ("TLS 1.3", "mail.example.org", None, None),
    ]


def test_a_cut_download_has_a_size_only_if_its_header_gave_one(tmp_path):
    turns = [(True, get()), (False, response(EXECUTABLE)), (True, get()), (False, chunked(EXECUTABLE, 2000))]
    events = events_in(tmp_path, segments(turns), snap=200)
    assert columns(events, "file_type", "response_bytes") == [(PROGRAM, len(EXECUTABLE)), (PROGRAM, None)]


def test_a_slow_download_is_reported_again_when_it_comes(tmp_path):
    events = events_in(tmp_path, segments([(True, get()), (False, response(EXECUTABLE[:600]))]), gap=200)
    assert columns(events, "status", "file_type", "late") == [(None, None, None), ("200", PROGRAM, True)]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (b"MZ is a text about something", "text/plain"),
        (b"\n <!DOCTYPE html>", "text/html"),
        (b'[{"a": 1}]', "text/json"),
        (b"#!/bin/sh\n", "text/x-shellscript"),
        (b"\x81\x02\x03", "application/octet-stream"),
        (b"", None),
    ],
)
def test_content_is_typed_by_its_first_bytes(start, expected):
    assert file_type(start) == expected


_PIECES = [b"\r\nHost", b"\nHOST:", b"\nServer \t: ", b"\r\n", b"\n", b"\r", b":", b" ", b"\t", b"\x0b", b"a", b"\xff"]


@kernel
def scanned(data, size, is_cut, values):
    return scan_head(data, span(1, 1 + size), is_cut, values, 1 + size)


@seed(1)
@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=14).map(b"".join), st.booleans())
def test_odd_heads_are_read_as_their_grammar_says(data, is_cut):
    heap, spans = np.frombuffer(bytearray(b"\n" + data * 2), np.uint8), np.zeros(len(USED), np.int64)
    head, *found = (
        bytes_at(heap.data, each) if each else None for each in (*scanned(heap, len(data), is_cut, spans), *spans)
    )
    size = len(head or b"")
    blank = re.search(rb"\n\r?\n", data)
    assert size == (len(data) if is_cut else blank.end() if blank else 0)
    if head := data[:size]:
        values = (re.search(rb"(?i)\n%b[ \t]*:[ \t]*([^\r\n]*)" % name, head) for name in USED)
        names = b",".join(re.findall(rb"\n([^\s:]+) ?:", head))
        assert found == [names, *(value[1] if value else None for value in values)]
