"""All that the kernel which reads flows keeps between segments. It is one record, so that a step needs one pointer.

Its tables are mostly untouched memory. Records refer to each other by their numbers, and 0 is none. Bytes are spans of
the heap (see `heap`).
"""

import numpy as np

from ml.events.http_headers import USED
from ml.flows.capture.payloads.segments import SLOTS
from ml.flows.capture.records import KEY, layout
from ml.runtime.byte_patterns import PATTERNS
from ml.runtime.callbacks import call
from ml.runtime.jit import Record, step

MAX_READERS = 1 << 15
MAX_HELD_BYTES = 64 << 20
MAX_WAITING = 1 << 16
SEGMENT_BYTES, EVENT_BYTES = 256, 2048
"""The least that a segment, and a request without a response, count against `MAX_HELD_BYTES`."""
NOTHING = 1 << 62
"""As the position from which bytes are wanted: none are."""

TRANSPORTS = ("tcp", "udp", "icmp", "arp")
STREAM, DATAGRAMS, ICMP_MESSAGES, ARP_MESSAGES = range(len(TRANSPORTS))
NO_PARSER, TLS_PARSER, HTTP_PARSER, FIRST_PYTHON_PARSER = range(4)
READ, GAP, RECOGNISE, CLOSE, LOGIN, LOGIN_ANSWER, DECODE, FLUSH = range(1, 9)
"""What Python may be asked to do. The first three are also a reader's tasks."""

TEXTS = (
    *("name", "operation", "resource", "client_software", "server_software", "header_names"),
    *("alpn", "ja3", "ja4", "certificate"),
)
NAME, METHOD, RESOURCE, CLIENT_SOFTWARE, SERVER_SOFTWARE, HEADER_NAMES, ALPN, JA3, JA4, CERTIFICATE = range(len(TEXTS))
KINDS = ("service", "tls", "http")
SERVICE_EVENT, TLS_EVENT, HTTP_EVENT = range(len(KINDS))
UNSET = -1

EVENT = layout(
    key=KEY,
    handle="i8",  # Its number, and how many events came before it, so that a reference to an earlier one finds nothing.
    reader="i8",
    following="i8",  # The next free one, or the next request that awaits a response.
    time="i8",
    texts=("i8", len(TEXTS)),
    sizes=("i8", 2),  # Of the server's body and the client's.
    reported="i8",  # Its answer when it timed out.
    version="i4",
    status="i2",
    service="u1",
    file_types=("u1", 2),
    kind="u1",
    outcome="u1",
    method="u1",
    login="u1",
    is_proxied="?",
    is_abandoned="?",  # No response will be matched with it, but its own body may still be read.
    swapped="?",
    late="?",
)
_HELD_SEGMENT = layout(
    following="i8", position="i8", data="i8", size="i8", from_client="i8", time="i8", acknowledged="i8"
)
_STREAM = layout(
    next="i8",
    unread="i8",
    early="i8",  # The first of the segments that are not yet in order.
    early_count="i8",
    lost_before="i8",  # Holes before this position will not be filled.
    has_gap="?",  # Bytes after `unread` are missing, and the parser has yet to be told.
)
_SENDER = layout(
    kept="i8",  # TLS's bytes that do not yet make a whole message, or the first bytes of an HTTP body.
    encoding="i8",
    event="i8",
    remaining="i8",
    stage="u1",
    is_sampling="?",
)
READER = layout(
    key=KEY,
    number="i8",
    generation="i8",  # Unlike that of any earlier reader. It is 0 until the first segment is read, and once closed.
    slot="i8",
    serial="i8",
    older="i8",
    newer="i8",  # Or the next free one.
    transport="i8",
    parser="i8",
    began="i8",
    time="i8",
    inbox="i8",  # The first of the segments that are still to be looked at.
    first="i8",  # The same for those that showed no protocol, the latest first.
    streams=(_STREAM, 2),  # The server's and the client's, by the selector's idea of the sides.
    senders=(_SENDER, 2),  # The same by the parser's.
    oldest_request="i8",
    newest_request="i8",
    requests="i8",
    queued_bytes="i8",
    kept_bytes="i8",
    held_bytes="i8",
    paused_until="i8",
    hand_overs="i8",
    is_oriented="?",  # The client is known for certain.
    is_swapped="?",  # The content showed that the selector took the server for the client.
    is_reported="?",  # The flow has an event, so it needs no `service` row.
    is_in_python="?",
    is_handing_over="?",
    is_ending="?",
    is_stopping="?",
    has_hello="?",
)

_POOL = layout(free="i8", used="i8")
"""Records above `used` have never been given out."""
_DEADLINE = layout(clock="i8", number="i8", identity="i8")
_DEADLINES = layout(added="i8", removed="i8", entries=(_DEADLINE, MAX_WAITING))
_ROWS = 1 << 13
_OUTPUT = layout(
    count="i8", rows=(EVENT, _ROWS), offsets=("i4", (len(TEXTS), _ROWS + 1)), texts=("u1", (len(TEXTS), 1 << 21))
)
STATE = layout(
    callback="i8",
    has_failed="?",
    is_exhausted="?",  # The current segment has used up its share of the heap.
    clock="i8",
    answer_wait="i8",
    most_readers="i8",
    most_held_bytes="i8",
    open_readers="i8",
    held_bytes="i8",
    generation="i8",
    top="i8",
    limit="i8",
    collect_at="i8",
    headers=("i8", len(USED)),
    reader_pool=_POOL,
    segment_pool=_POOL,
    event_pool=_POOL,
    openings=(PATTERNS, len(TRANSPORTS)),
    services=(PATTERNS, len(TRANSPORTS)),
    http_starts=PATTERNS,
    http_scheme=PATTERNS,
    http_chunked=PATTERNS,
    file_signatures=PATTERNS,
    wanted=("i8", (SLOTS, 3)),
    reader_of_slot=("i4", SLOTS),
    readers=(READER, MAX_READERS + 2),  # The first only links the longest silent, as `newer`, and the latest.
    segments=(_HELD_SEGMENT, MAX_HELD_BYTES // SEGMENT_BYTES + 8),
    events=(EVENT, 1 << 17),
    waiting=_DEADLINES,
    unrecognised=_DEADLINES,
    output=_OUTPUT,
)


def spans_in_use(state: np.void) -> list[np.ndarray]:
    """Every field that may hold a span, as views. A record that is not in use holds none."""
    readers, segments, events = (
        state[f"{name}s"][: state[f"{name}_pool"]["used"] + 1] for name in ("reader", "segment", "event")
    )
    senders = readers["senders"]
    return [
        readers["streams"]["unread"],
        senders["kept"],
        senders["encoding"],
        segments["data"][:, None],
        events["texts"],
    ]


@step
def ask_python(state: Record, task: int, reader: int, first: int, second: int, from_client: int) -> int:
    """See `python_parsers` for what each task takes and gives."""
    answer = call(state.callback, (task, reader, first, second, from_client, state.readers[reader].time, state.clock))
    state.has_failed |= answer < 0
    return max(answer, 0)


@step
def add_deadline(deadlines: Record, clock: int, number: int, identity: int) -> None:
    """The caller has made room."""
    entry = deadlines.entries[deadlines.added % MAX_WAITING]
    entry.clock, entry.number, entry.identity, deadlines.added = clock, number, identity, deadlines.added + 1


@step
def take_due(deadlines: Record, latest: int, most: int) -> tuple[int, int]:
    """Remove the oldest if it began by `latest`, or there are more than `most`. Return it, or zeros."""
    entry, count = deadlines.entries[deadlines.removed % MAX_WAITING], deadlines.added - deadlines.removed
    if count == 0 or (entry.clock > latest and count <= most):
        return 0, 0
    deadlines.removed += 1
    return entry.number, entry.identity
