"""Tells a flow's protocol by its first bytes."""

import numpy as np

from ml.flows.capture.payloads.open_events import name_service
from ml.flows.capture.payloads.reassembly import leading_bytes, reverse_onto
from ml.flows.capture.payloads.state import HTTP_PARSER, NO_PARSER, RECOGNISE, STREAM, TLS_PARSER, ask_python
from ml.runtime.byte_patterns import match
from ml.runtime.byte_spans import size_of
from ml.runtime.jit import Record, step, subroutine

CLIENT_HELLO, SERVER_HELLO, HTTP_REQUEST, FOR_PYTHON = range(1, 5)
"""The numbers of the patterns in `openings`."""
_MOST_SEGMENTS = 8
_ENOUGH_TURNS = 4
"""With this many segments, some from each side, a protocol that has not shown will not."""


@subroutine
def recognise(state: Record, heap: np.ndarray, reader: Record) -> None:
    """Look at one more segment of the inbox. If a parser is found, all that were looked at return there."""
    number = reader.inbox
    segment = state.segments[number]
    reader.began = reader.began if reader.first else segment.time
    reader.inbox, segment.following, reader.first = segment.following, reader.first, number
    client, server = leading_bytes(state, heap, reader, 1), leading_bytes(state, heap, reader, 0)
    parser = _parser_of(state, heap, reader, client, server)
    if parser:
        reader.inbox, reader.first = reverse_onto(state, reader.first, reader.inbox), 0
        reader.parser, reader.is_oriented = parser, True
        return
    signatures, count = state.services[reader.transport], 0
    service = match(signatures, heap, client)[0] or match(signatures, heap, server)[0]
    if service:
        name_service(state, heap, reader, service)
    while number:
        number, count = state.segments[number].following, count + 1
    enough = (
        1 if reader.transport != STREAM else _ENOUGH_TURNS if size_of(client) and size_of(server) else _MOST_SEGMENTS
    )
    reader.is_stopping = service != 0 or count >= enough


@step
def _parser_of(state: Record, heap: np.ndarray, reader: Record, client: int, server: int) -> int:
    """Where the capture missed the flow's start, the sides may be the other way round."""
    openings = state.openings[reader.transport]
    of_client, of_server = match(openings, heap, client)[0], match(openings, heap, server)[0]
    if of_client == CLIENT_HELLO or of_server == SERVER_HELLO:
        return TLS_PARSER
    if not reader.is_oriented and (of_server == CLIENT_HELLO or of_client == SERVER_HELLO):
        reader.is_swapped = True
        return TLS_PARSER
    if of_client == HTTP_REQUEST:
        return HTTP_PARSER
    if not reader.is_oriented and of_server == HTTP_REQUEST:
        reader.is_swapped = True
        return HTTP_PARSER
    return ask_python(state, RECOGNISE, reader.number, client, server, 0) if of_client or of_server else NO_PARSER
