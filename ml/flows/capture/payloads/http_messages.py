"""HTTP/1's requests with their responses, for kernels."""

import numpy as np

from ml.events.http_headers import (
    AGENT,
    AUTHORIZATION,
    HOST,
    LENGTH,
    PROXY_AUTHORIZATION,
    SERVER,
    scan_head,
)
from ml.events.parser import LONGEST_ENCODED
from ml.flows.capture.payloads import http_bodies, open_events
from ml.flows.capture.payloads.heap import has_room
from ml.flows.capture.payloads.http_bodies import CHUNK_DATA, CHUNK_SIZE, HEAD, LOST, SIZED, TUNNEL, UNTIL_CLOSE
from ml.flows.capture.payloads.open_events import FAILED, SUCCEEDED, event_of, finish, take_request
from ml.flows.capture.payloads.state import (
    CLIENT_SOFTWARE,
    EVENT_BYTES,
    HEADER_NAMES,
    HTTP_EVENT,
    LOGIN,
    LOGIN_ANSWER,
    METHOD,
    NAME,
    RESOURCE,
    SERVER_SOFTWARE,
    UNSET,
    ask_python,
)
from ml.runtime.byte_buffers import u8, u32
from ml.runtime.byte_patterns import match
from ml.runtime.byte_spans import after_last, bounds, find, first_bytes, is_space, right_stripped, size_of, span
from ml.runtime.jit import Record, step, subroutine

IS_RESPONSE, IS_REQUEST = 1, 2
"""The numbers of the patterns in `http_starts`."""
HAS_CREDENTIALS, HAS_NTLM = 1, 2
MOST_PIPELINED = 64
_HEAD_METHOD, _CONNECT_METHOD = 1, 2
_HEAD, _CONN, _NECT, _HTTP = (int.from_bytes(word) for word in (b"HEAD", b"CONN", b"NECT", b"HTTP"))
_LINE_FEED, _RETURN, _SPACE, _SLASH, _QUESTION, _HASH, _AT, _SEMICOLON, _EQUALS, _AND, _ZERO = b"\n\r /?#@;=&0"


@step
def read_http(state: Record, heap: np.ndarray, reader: Record, unread: int, from_client: int, is_gap: bool) -> int:
    """As `Parser.read`, or as `Parser.gap`."""
    sender, (start, end) = reader.senders[from_client], bounds(unread)
    if is_gap:
        used = 0
        _gap(state, heap, reader, unread, from_client)
    elif sender.stage == TUNNEL:
        return 0
    elif sender.stage == LOST and match(state.http_starts, heap, unread)[0] != IS_RESPONSE + from_client:
        return end - start
    elif sender.stage not in (HEAD, LOST):
        used = http_bodies.read_body(state, heap, reader, unread, from_client)
    else:
        sender.stage, used = HEAD, 0
        while start + used < end and u8(heap, start + used) in (_RETURN, _LINE_FEED):
            used += 1
        used = used or _head(state, heap, reader, unread, from_client, False)
    if not from_client and sender.stage in (HEAD, LOST):
        finish(state, heap, sender.event)
    return used


@step
def _gap(state: Record, heap: np.ndarray, reader: Record, unread: int, from_client: int) -> None:
    sender, (start, end) = reader.senders[from_client], bounds(unread)
    is_unsized = False
    if sender.stage in (SIZED, CHUNK_DATA):
        http_bodies.add_sample(state, heap, reader, first_bytes(unread, sender.remaining), from_client)
    elif sender.stage == HEAD and end > start:
        # A header that was cut would give a wrong value, such as half of a host's name.
        whole = after_last(heap, start, end, _LINE_FEED)
        _head(state, heap, reader, span(start, whole) if whole > start else unread, from_client, True)
        is_unsized = sender.stage != LOST and not state.headers[LENGTH]
    elif sender.stage == HEAD and not from_client:
        while reader.requests:  # Which of them the missed bytes answered is unknown.
            _abandon_request(state, heap, reader)
    if is_unsized or sender.stage in (CHUNK_SIZE, CHUNK_DATA, UNTIL_CLOSE):
        event_of(state, sender.event).sizes[from_client] = UNSET  # What was counted is only a part.
    sender.stage = LOST


@subroutine
def _head(state: Record, heap: np.ndarray, reader: Record, unread: int, from_client: int, is_cut: bool) -> int:
    """Return its size, or 0 if it has not ended."""
    if not has_room(state, size_of(unread) + LONGEST_ENCODED):
        return 0
    head, names = scan_head(heap, unread, is_cut, state.headers, state.top)
    if not head:
        return 0
    found, status_end = match(state.http_starts, heap, head)
    if found != IS_RESPONSE + from_client:
        reader.senders[from_client].stage = LOST
    elif from_client:
        state.top = bounds(names)[1]
        _request(state, heap, reader, head, names)
    else:
        status = 0
        for at in range(status_end - 3, status_end):
            status = 10 * status + u8(heap, at) - _ZERO
        _response(state, heap, reader, status)
    reader.kept_bytes = reader.requests * EVENT_BYTES
    return size_of(head)


@step
def _request(state: Record, heap: np.ndarray, reader: Record, head: int, names: int) -> None:
    client, headers = reader.senders[1], state.headers
    if reader.requests == MOST_PIPELINED:
        _abandon_request(state, heap, reader)
    if event_of(state, client.event).is_abandoned:
        finish(state, heap, client.event)
    handle = open_events.begin(state, heap, reader, HTTP_EVENT)
    if not handle:
        return
    event = event_of(state, handle)
    _request_line(state, heap, event, head)
    event.texts[HEADER_NAMES] = first_bytes(names, LONGEST_ENCODED)
    event.texts[CLIENT_SOFTWARE] = first_bytes(headers[AGENT], LONGEST_ENCODED)
    credentials = headers[AUTHORIZATION if size_of(headers[AUTHORIZATION]) else PROXY_AUTHORIZATION]
    if size_of(credentials):
        event.login = ask_python(state, LOGIN, reader.number, credentials, handle, 1)
    open_events.add_request(state, reader, handle)
    http_bodies.start_body(state, heap, reader, 1, handle, False)
    if event.method == _CONNECT_METHOD:
        client.stage = TUNNEL


@subroutine
def _request_line(state: Record, heap: np.ndarray, event: Record, head: int) -> None:
    start, end = bounds(head)
    end = find(heap, start, end, _LINE_FEED)
    space = find(heap, start, end, _SPACE)
    event.texts[METHOD] = first_bytes(span(start, space), LONGEST_ENCODED)
    if space - start == 4 and u32(heap, start) == _HEAD:
        event.method = _HEAD_METHOD
    elif space - start == 7 and u32(heap, start) == _CONN and u32(heap, start + 3) == _NECT:
        event.method = _CONNECT_METHOD
    start = min(space + 1, end)
    for at in range(end - len(" HTTP/"), start, -1):
        if u8(heap, at) == _SPACE and u32(heap, at + 1) == _HTTP and u8(heap, at + 5) == _SLASH:
            end = at
            break
    while start < end and is_space(u8(heap, start)):
        start += 1
    target, host = right_stripped(heap, span(start, end)), state.headers[HOST]
    is_url, authority = match(state.http_scheme, heap, target)
    if event.method == _CONNECT_METHOD:
        host, target, event.is_proxied = target, 0, True
    elif is_url:
        path, end = authority, bounds(target)[1]
        while path < end and u8(heap, path) not in (_SLASH, _QUESTION, _HASH):
            path += 1
        host, event.is_proxied = span(authority, path), True
        target = span(path, end) if path < end else span(authority - 1, authority)
    if host:
        start, end = bounds(right_stripped(heap, host))
        event.texts[NAME] = first_bytes(span(after_last(heap, start, end, _AT), end), LONGEST_ENCODED)
    if size_of(target):
        event.texts[RESOURCE] = _without_values(state, heap, target)


@step
def _without_values(state: Record, heap: np.ndarray, target: int) -> int:
    """Values in a query or in a path's parameters may be passwords or session keys. `_head` has seen to the room."""
    (start, end), to = bounds(target), state.top
    in_parameters = in_query = in_value = False
    for at in range(start, end):
        byte = u8(heap, at)
        in_value &= byte != _AND and (in_query or byte != _QUESTION)
        if not in_value and to - state.top < LONGEST_ENCODED:
            heap[np.uint64(to)], to = byte, to + 1
            in_value = byte == _EQUALS and (in_parameters or in_query)
            in_parameters |= byte == _SEMICOLON
            in_query |= byte == _QUESTION
    written, state.top = span(state.top, to), to
    return written


@step
def _response(state: Record, heap: np.ndarray, reader: Record, status: int) -> None:
    if status < 200 and status != 101:
        return
    handle, headers = take_request(state, reader), state.headers
    event = event_of(state, handle)
    event.status = status
    if size_of(headers[SERVER]):
        event.texts[SERVER_SOFTWARE] = first_bytes(headers[SERVER], LONGEST_ENCODED)
    if event.login & HAS_CREDENTIALS and (status < 400 or status in (401, 403, 407)):
        event.outcome = SUCCEEDED if status < 400 else FAILED
    if event.login & HAS_NTLM:
        ask_python(state, LOGIN_ANSWER, reader.number, status, handle, 0)
    is_tunnel = event.method == _CONNECT_METHOD and 200 <= status < 300
    is_empty = is_tunnel or event.method == _HEAD_METHOD or status in (101, 204, 304)
    http_bodies.start_body(state, heap, reader, 0, handle, is_empty)
    if reader.senders[1].stage == TUNNEL:
        reader.senders[1].stage = HEAD
    reader.is_handing_over |= is_tunnel or status == 101


@step
def _abandon_request(state: Record, heap: np.ndarray, reader: Record) -> None:
    """Wait no longer for the response to the oldest."""
    handle = take_request(state, reader)
    event_of(state, handle).is_abandoned = True
    if handle != reader.senders[1].event:
        finish(state, heap, handle)
