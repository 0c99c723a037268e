"""Events that a kernel's parser has begun, from then until they are rows of the output.

A parser keeps an event's handle. Once the event has been reported for good, the handle finds one that nothing reads.
"""

import numpy as np

from ml.events.table import FAILURE, SUCCESS
from ml.flows.capture.payloads.state import (
    CERTIFICATE,
    EVENT,
    FLUSH,
    MAX_WAITING,
    SERVICE_EVENT,
    TEXTS,
    UNSET,
    add_deadline,
    ask_python,
    take_due,
)
from ml.runtime.byte_spans import copy, first_bytes, size_of
from ml.runtime.jit import Record, int64, step, subroutine

OUTCOMES = (None, SUCCESS, FAILURE)
SUCCEEDED, FAILED = 1, 2
_TEXTS, _NUMBER_BITS = len(TEXTS), 20
_BLANK = np.zeros(1, EVENT)
for _field in ("sizes", "reported", "version", "status"):
    _BLANK[_field] = UNSET


@step
def event_of(state: Record, handle: int) -> Record:
    number = handle & (1 << _NUMBER_BITS) - 1
    return state.events[number if state.events[number].handle == handle else 0]


@subroutine
def begin(state: Record, heap: np.ndarray, reader: Record, kind: int) -> int:
    """Return the handle of a new event, which waits for its answer."""
    time_out(state, heap, -1 << 62)
    pool = state.event_pool
    number = pool.free
    if number:
        pool.free = state.events[number].following
    elif pool.used + 1 < len(state.events):
        number = pool.used = pool.used + 1
    else:
        reader.is_stopping = True
        return 0
    state.generation += 1
    state.events[number] = _BLANK[0]
    event = state.events[number]
    event.handle = (state.generation << _NUMBER_BITS | number) & (1 << 62) - 1
    event.reader, event.kind, event.time = reader.number, kind, reader.time
    add_deadline(state.waiting, state.clock, number, event.handle)
    return event.handle


@subroutine
def finish(state: Record, heap: np.ndarray, handle: int) -> None:
    """Report an event, or report it again if it has timed out and its answer has come since."""
    event = event_of(state, handle)
    if not event.handle:
        return
    if event.reported != _answer(event):
        event.late = event.reported != UNSET
        _emit(state, heap, event)
    for column in range(_TEXTS):
        event.texts[column] = 0
    event.following, state.event_pool.free = state.event_pool.free, handle & (1 << _NUMBER_BITS) - 1
    event.handle = 0


@subroutine
def time_out(state: Record, heap: np.ndarray, latest: int) -> None:
    """Report those that began by this clock as they stand, and leave room for one more to wait."""
    while True:
        number, handle = take_due(state.waiting, latest, MAX_WAITING - 1)
        if not number:
            return
        event = event_of(state, handle)
        if event.handle:
            _emit(state, heap, event)
            event.reported = _answer(event)


@subroutine
def finish_all(state: Record, heap: np.ndarray, reader: Record) -> None:
    """Report all that a reader's parser has begun."""
    finish(state, heap, reader.senders[0].event)
    while reader.requests:
        finish(state, heap, take_request(state, reader))
    finish(state, heap, reader.senders[1].event)


@step
def add_request(state: Record, reader: Record, handle: int) -> None:
    event_of(state, reader.newest_request if reader.requests else 0).following = handle
    reader.oldest_request = reader.oldest_request if reader.requests else handle
    reader.newest_request, reader.requests = handle, reader.requests + 1


@step
def take_request(state: Record, reader: Record) -> int:
    """The handle of the oldest that awaits a response, or 0."""
    if not reader.requests:
        return 0
    handle = reader.oldest_request
    reader.oldest_request, reader.requests = event_of(state, handle).following, reader.requests - 1
    return handle


@subroutine
def name_service(state: Record, heap: np.ndarray, reader: Record, service: int) -> None:
    """Give a flow its `service` row, unless it has an event."""
    if not reader.is_reported:
        state.events[0] = _BLANK[0]
        event = state.events[0]
        event.reader, event.kind, event.time, event.service = reader.number, SERVICE_EVENT, reader.began, service
        _emit(state, heap, event)


@step
def _answer(event: Record) -> int:
    answer = (int64(event.status) + 1) << 16 | int64(event.outcome) << 9 | int64(event.file_types[0]) << 1
    return answer | (event.texts[CERTIFICATE] != 0)


@subroutine
def _emit(state: Record, heap: np.ndarray, event: Record) -> None:
    output, reader = state.output, state.readers[event.reader]
    capacity, is_full = output.texts.shape[1], output.count == len(output.rows)
    for column in range(_TEXTS):
        is_full |= output.offsets[column, output.count] + size_of(event.texts[column]) > capacity
    if is_full:
        ask_python(state, FLUSH, 0, 0, 0, 0)
        output.count = 0
    event.key, event.swapped, reader.is_reported = reader.key, reader.is_swapped, True
    output.rows[output.count] = event
    for column in range(_TEXTS):
        text, to = first_bytes(event.texts[column], capacity), int64(output.offsets[column, output.count])
        output.offsets[column, output.count + 1] = copy(heap, text, output.texts[column], to)
    output.count += 1
