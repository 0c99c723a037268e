"""TLS's records and handshake messages, for kernels, as far as they are in the clear."""

import numpy as np

from ml.events.parser import LONGEST_MESSAGE
from ml.events.tls_hello import NO_VERSION, TLS_1_2, chosen_version, read_client_hello, room_for_fingerprints
from ml.flows.capture.payloads.heap import has_room, joined
from ml.flows.capture.payloads.open_events import begin, event_of
from ml.flows.capture.payloads.state import ALPN, CERTIFICATE, JA3, JA4, NAME, TLS_EVENT, UNSET
from ml.runtime.byte_buffers import u8, u16
from ml.runtime.byte_spans import after, bounds, first_bytes, size_of
from ml.runtime.jit import Record, step, subroutine

_ALERT, _HANDSHAKE = 21, 22
_CLIENT_HELLO, _SERVER_HELLO, _CERTIFICATE = 1, 2, 11
_RECORD_HEADER, _MESSAGE_HEADER, _CERTIFICATE_HEADER = 5, 4, 10


@step
def read_tls(state: Record, heap: np.ndarray, reader: Record, unread: int, from_client: int, is_gap: bool) -> int:
    """As `Parser.read`, or as `Parser.gap`."""
    start, end = bounds(unread)
    if not reader.senders[0].event:
        if is_gap:
            reader.is_stopping = True
            return 0
        reader.senders[0].event = begin(state, heap, reader, TLS_EVENT)
    size = end - start
    if not is_gap:
        if size < _RECORD_HEADER:
            return 0
        size = _RECORD_HEADER + u16(heap, start + 3)
        if u8(heap, start) != _HANDSHAKE:
            # A warning may come before the server's hello.
            reader.is_stopping = not from_client and u8(heap, start) != _ALERT
            return size
    if from_client and reader.has_hello:
        return size
    if size > end - start:
        return 0
    sender, event = reader.senders[from_client], event_of(state, reader.senders[0].event)
    sender.kept = joined(state, heap, sender.kept, after(first_bytes(unread, size), _RECORD_HEADER))
    if from_client:
        _client_messages(state, heap, reader, event, is_gap)
    else:
        reader.is_stopping = _server_messages(heap, sender, event) or is_gap
    reader.is_stopping |= size_of(sender.kept) > LONGEST_MESSAGE // 2
    reader.kept_bytes = size_of(reader.senders[0].kept) + size_of(reader.senders[1].kept)
    for column in (NAME, JA3, JA4):
        reader.kept_bytes += size_of(event.texts[column])
    return size


@subroutine
def _client_messages(state: Record, heap: np.ndarray, reader: Record, event: Record, is_cut: bool) -> None:
    """Only the first is read."""
    sender = reader.senders[1]
    size = _message_size(heap, sender.kept, _MESSAGE_HEADER)
    if size > size_of(sender.kept) and not is_cut:
        return
    hello, sender.kept, reader.has_hello = first_bytes(sender.kept, size), 0, True
    if size_of(hello) and u8(heap, bounds(hello)[0]) == _CLIENT_HELLO and has_room(state, room_for_fingerprints(hello)):
        texts = event.texts
        texts[NAME], texts[ALPN], texts[JA3], texts[JA4], version, state.top = read_client_hello(heap, hello, state.top)
        # The server's choice of version stands, if its hello was captured first.
        event.version = version if event.version == UNSET else event.version


@subroutine
def _server_messages(heap: np.ndarray, sender: Record, event: Record) -> bool:
    """Return whether no more of the handshake can be read."""
    while size_of(sender.kept):
        kind = u8(heap, bounds(sender.kept)[0])
        # The first certificate is the server's own, and the rest of the chain need not arrive.
        size = _message_size(heap, sender.kept, _CERTIFICATE_HEADER if kind == _CERTIFICATE else _MESSAGE_HEADER)
        if size > size_of(sender.kept):
            break
        message, sender.kept = first_bytes(sender.kept, size), after(sender.kept, size)
        if kind == _CERTIFICATE and size > _CERTIFICATE_HEADER:
            event.texts[CERTIFICATE] = after(message, _CERTIFICATE_HEADER)
        version = chosen_version(heap, message) if kind == _SERVER_HELLO else NO_VERSION
        if version == NO_VERSION:
            return True
        event.version = version
        if version > TLS_1_2:
            return True
    return False


@step
def _message_size(heap: np.ndarray, messages: int, header: int) -> int:
    """With its header, which ends in the size of the rest."""
    start, end = bounds(messages)
    return header + (u8(heap, start + header - 3) << 16 | u16(heap, start + header - 2) if start + header <= end else 0)
