"""The bodies of HTTP/1 messages, for kernels. Of a body, only its size and its real type are kept."""

import numpy as np

from ml.events.file_types import file_type_number
from ml.events.http import SAMPLE
from ml.events.http_headers import ENCODING, LENGTH, TRANSFER
from ml.flows.capture.payloads.heap import has_room, joined
from ml.flows.capture.payloads.open_events import event_of
from ml.flows.capture.payloads.state import DECODE, ask_python
from ml.runtime.byte_buffers import u8
from ml.runtime.byte_patterns import match
from ml.runtime.byte_spans import bounds, find, first_bytes, right_stripped, size_of, span
from ml.runtime.jit import Record, step, subroutine

HEAD, SIZED, CHUNK_SIZE, CHUNK_DATA, TRAILERS, UNTIL_CLOSE, LOST, TUNNEL = range(8)
"""Where one side is in its current message."""
_LONGEST_LINE, _LONGEST_ENCODING, _LARGEST = 4096, 256, (1 << 63) - 1
_MOST_DIGITS, _MOST_HEXADECIMAL_DIGITS = 18, 15
_LINE_FEED = ord("\n")
_DIGIT_VALUES = np.array([b"0123456789abcdef".find(bytes([byte]).lower()) % 256 for byte in range(256)])


@subroutine
def start_body(state: Record, heap: np.ndarray, reader: Record, from_client: int, handle: int, is_empty: bool) -> None:
    """Follow the `headers` just read, unless the message `is_empty` whatever they say."""
    sender, length = reader.senders[from_client], right_stripped(heap, state.headers[LENGTH])
    sender.event, sender.kept, sender.is_sampling, sender.remaining = handle, 0, True, 0
    sender.encoding = first_bytes(state.headers[ENCODING], _LONGEST_ENCODING)
    size, digits = _number(heap, first_bytes(length, _MOST_DIGITS), 10)
    if is_empty:
        sender.stage = HEAD
    elif match(state.http_chunked, heap, state.headers[TRANSFER])[0]:
        sender.stage = CHUNK_SIZE
    elif digits and digits == size_of(length):
        sender.remaining, sender.stage = size, SIZED if size else HEAD
    else:
        sender.stage = HEAD if from_client else UNTIL_CLOSE
    event_of(state, handle).sizes[from_client] = sender.remaining


@step
def read_body(state: Record, heap: np.ndarray, reader: Record, unread: int, from_client: int) -> int:
    """As `Parser.read`."""
    sender, (start, end) = reader.senders[from_client], bounds(unread)
    sizes = event_of(state, sender.event).sizes
    if sender.stage == UNTIL_CLOSE:
        sizes[from_client] += end - start
        add_sample(state, heap, reader, unread, from_client)
        return end - start
    if sender.stage in (SIZED, CHUNK_DATA):
        if sender.is_sampling and end - start < min(sender.remaining, SAMPLE):
            return 0
        add_sample(state, heap, reader, first_bytes(unread, sender.remaining), from_client)
        is_chunked = sender.stage == CHUNK_DATA
        sender.stage = CHUNK_SIZE if is_chunked else HEAD
        return sender.remaining + 2 * is_chunked
    line = find(heap, start, min(end, start + _LONGEST_LINE), _LINE_FEED) + 1 - start
    if line > min(end - start, _LONGEST_LINE):
        if end - start < _LONGEST_LINE:
            return 0
        sender.stage = LOST
        return end - start
    if sender.stage == TRAILERS:
        sender.stage = HEAD if line <= 2 else TRAILERS
        return line
    sender.remaining, digits = _number(heap, first_bytes(unread, _MOST_HEXADECIMAL_DIGITS), 16)
    sizes[from_client] = min(sizes[from_client], _LARGEST - sender.remaining) + sender.remaining
    sender.stage = LOST if not digits else CHUNK_DATA if sender.remaining else TRAILERS
    return line


@subroutine
def add_sample(state: Record, heap: np.ndarray, reader: Record, data: int, from_client: int) -> None:
    """The type is told again as more comes, because the flow may end at any time."""
    sender = reader.senders[from_client]
    if not (sender.is_sampling and size_of(data)):
        return
    content = sample = joined(state, heap, sender.kept, first_bytes(data, SAMPLE - size_of(sender.kept)))
    if sender.encoding and has_room(state, SAMPLE):
        content = span(state.top, state.top + ask_python(state, DECODE, 0, sample, sender.encoding, 0))
    event_of(state, sender.event).file_types[from_client] = file_type_number(state.file_signatures, heap, content)
    sender.is_sampling = size_of(sample) < SAMPLE
    sender.kept = sample if sender.is_sampling else 0


@step
def _number(heap: np.ndarray, text: int, base: int) -> tuple[int, int]:
    """The number that the text begins with, and how many digits it has."""
    (start, end), number, digits = bounds(text), 0, 0
    while start + digits < end and _DIGIT_VALUES[u8(heap, start + digits)] < base:
        number, digits = number * base + _DIGIT_VALUES[u8(heap, start + digits)], digits + 1
    return number, digits
