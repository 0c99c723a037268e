"""The kernel that reads selected segments. Each flow that is being read has a reader, which feeds its parser."""

import numpy as np

from ml.events.parser import LONGEST_MESSAGE
from ml.flows.capture.payloads import open_events, reassembly
from ml.flows.capture.payloads.heap import SHARE, added
from ml.flows.capture.payloads.http_messages import read_http
from ml.flows.capture.payloads.recognition import recognise
from ml.flows.capture.payloads.segments import ENDED, FROM_CLIENT, OPENED, OPENING
from ml.flows.capture.payloads.state import (
    ARP_MESSAGES,
    CLOSE,
    DATAGRAMS,
    GAP,
    HTTP_PARSER,
    ICMP_MESSAGES,
    MAX_READERS,
    NO_PARSER,
    NOTHING,
    READ,
    READER,
    RECOGNISE,
    STREAM,
    TLS_PARSER,
    add_deadline,
    ask_python,
    take_due,
)
from ml.flows.capture.payloads.tls_messages import read_tls
from ml.flows.capture.records import SECOND
from ml.flows.table import ARP, TCP, UDP
from ml.runtime.byte_spans import after, size_of, span
from ml.runtime.jit import Record, int64, kernel, step, subroutine

_RECOGNITION_WAIT = 60 * SECOND
_MOST_HAND_OVERS = 4
_BLANK = np.zeros(1, READER)
_BLANK["streams"]["lost_before"] = -NOTHING


@kernel
def read_segments(
    states: np.ndarray, heap: np.ndarray, rows: np.ndarray, payloads: np.ndarray, index: int, clock: int
) -> int:
    """Read from this row on, and then move on to `clock`. Return -1, or the row to go on from after a collection."""
    state = states[0]
    while state.top < state.collect_at and not state.has_failed:
        state.limit, state.is_exhausted = state.top + SHARE, False
        is_evicted = state.open_readers > state.most_readers or state.held_bytes > state.most_held_bytes
        if is_evicted:
            number = state.readers[0].newer
            state.readers[number].is_ending = True
        elif index < len(rows):
            number, index = _admit(state, heap, rows, payloads, index)
        else:
            _expire(state, heap, clock)
            return -1
        if not number:
            continue
        reader = state.readers[number]
        # A datagram can be read without those before it, so its flow gets a new reader when it speaks again.
        resumes = is_evicted and reader.transport != STREAM and reader.parser != NO_PARSER
        while not (reader.is_stopping or state.is_exhausted):
            task, from_client, end, size = reassembly.next_task(state, heap, reader)
            if not task:
                break
            if task == RECOGNISE:
                recognise(state, heap, reader)
                continue
            stream, skipped = reader.streams[from_client], 0
            while task == GAP or reader.transport != STREAM or size_of(stream.unread):
                used = _parse(state, heap, reader, task, from_client, size)
                if task == GAP or reader.transport != STREAM:
                    stream.unread = 0
                    break
                skipped, stream.unread = max(used - size_of(stream.unread), 0), after(stream.unread, used)
                if not used or reader.is_stopping or reader.is_handing_over or state.is_exhausted:
                    break
            if task == READ and reader.transport == STREAM and not reader.is_stopping:
                _move_on(state, heap, reader, from_client, end, size, skipped)
        _settle(state, heap, reader)
        if resumes:
            state.wanted[reader.slot, 0] = 0
    return index


@step
def _parse(state: Record, heap: np.ndarray, reader: Record, task: int, from_client: int, size: int) -> int:
    unread, sender = reader.streams[from_client].unread, from_client ^ reader.is_swapped
    if reader.parser == TLS_PARSER:
        return read_tls(state, heap, reader, unread, sender, task == GAP)
    if reader.parser == HTTP_PARSER:
        return read_http(state, heap, reader, unread, sender, task == GAP)
    return ask_python(state, task, reader.number, unread, size, sender)


@subroutine
def _move_on(
    state: Record, heap: np.ndarray, reader: Record, from_client: int, end: int, cut: int, skipped: int
) -> None:
    """After a parser has read a stream up to `end`, where `cut` bytes were not captured and it wants to skip some."""
    stream, wanted = reader.streams[from_client], state.wanted[reader.slot]
    stream.next = end + max(cut, skipped)
    if skipped:
        if wanted[0] != reader.serial:
            _want(state, reader, -NOTHING)
        wanted[1 + from_client] = end + skipped
    if not reader.is_handing_over:
        stream.has_gap = cut > skipped or size_of(stream.unread) > LONGEST_MESSAGE
        return
    _end_parser(state, heap, reader)
    reassembly.put_back(state, reader)
    reader.parser, reader.is_handing_over, reader.is_reported = NO_PARSER, False, True
    reader.hand_overs += 1
    reader.is_stopping = reader.hand_overs > _MOST_HAND_OVERS


@subroutine
def _admit(state: Record, heap: np.ndarray, rows: np.ndarray, payloads: np.ndarray, index: int) -> tuple[int, int]:
    """Put the next wanted row in its reader's inbox, or find a reader that must end first. Return it, and the index.

    Most rows are not wanted, because a row before them in the batch ended the need.
    """
    while index < len(rows) and not _is_wanted(state, rows[index]):
        index += 1
    if index == len(rows):
        return 0, index
    row = rows[index]
    _expire(state, heap, row.clock)
    number, wanted = int64(state.reader_of_slot[row.slot]), state.wanted[row.slot]
    if number:
        reader = state.readers[number]
        # A flow that nothing has recognised so far begins again at a request or a hello.
        if reader.serial != row.serial or (row.flags & OPENING and reader.parser == NO_PARSER):
            reader.is_ending = True
            return number, index
    elif row.size == 0 or (wanted[0] == row.serial and wanted[1] == NOTHING and not row.flags & OPENING):
        return 0, index + 1
    else:
        number = _new_reader(state, row)
    reader = state.readers[number]
    if row.size:
        _unlink(state, reader)
        _link(state, reader)
        data = added(state, heap, payloads, span(row.start, row.end))
        held = reassembly.hold(state, reader, row.position, data, row.size, row.flags & FROM_CLIENT, row.time)
        state.segments[held].acknowledged = row.acknowledged
    reader.is_ending = row.flags & ENDED != 0
    return number, index + 1


@step
def _is_wanted(state: Record, row: Record) -> bool:
    if row.flags >= OPENING or state.wanted[row.slot, 0] != row.serial:
        return True
    return row.position + row.size > state.wanted[row.slot, 1 + (row.flags & FROM_CLIENT)]


@step
def _new_reader(state: Record, row: Record) -> int:
    pool, protocol = state.reader_pool, row.key.protocol
    number = pool.free
    if number:
        pool.free = state.readers[number].newer
    else:
        number = pool.used = pool.used + 1
    state.readers[number] = _BLANK[0]
    reader = state.readers[number]
    state.reader_of_slot[row.slot], state.open_readers = number, state.open_readers + 1
    reader.key, reader.number, reader.slot, reader.serial = row.key, number, row.slot, row.serial
    if protocol == TCP:
        reader.transport, reader.is_oriented = STREAM, row.flags & OPENED != 0
        reader.streams[0].next, reader.streams[1].next = row.server_sent, row.client_sent
    else:
        reader.transport = DATAGRAMS if protocol == UDP else ARP_MESSAGES if protocol == ARP else ICMP_MESSAGES
    if row.client_sent or row.server_sent:
        # An earlier reader was evicted, or stopped before this request or hello. It gave the flow an event.
        reader.is_reported, state.wanted[row.slot, 0] = True, 0
    _link(state, reader)
    return number


@step
def _link(state: Record, reader: Record) -> None:
    reader.older, reader.newer = state.readers[0].older, 0
    state.readers[reader.older].newer = state.readers[0].older = reader.number


@step
def _unlink(state: Record, reader: Record) -> None:
    state.readers[reader.older].newer, state.readers[reader.newer].older = reader.newer, reader.older


@step
def _want(state: Record, reader: Record, position: int) -> None:
    wanted = state.wanted[reader.slot]
    # The serial is written last, because the selector may be reading in another thread.
    wanted[1], wanted[2], wanted[0] = position, position, reader.serial


@subroutine
def _settle(state: Record, heap: np.ndarray, reader: Record) -> None:
    """Close a reader that has done all that it will, or count what it holds until its next segment."""
    if reader.is_stopping or reader.is_ending or state.is_exhausted:
        _close(state, heap, reader)
        return
    held = reader.queued_bytes + reader.kept_bytes + size_of(reader.streams[0].unread)
    held += size_of(reader.streams[1].unread)
    state.held_bytes, reader.held_bytes = state.held_bytes + held - reader.held_bytes, held
    if reader.paused_until:
        _want(state, reader, reader.paused_until)
        reader.paused_until = 0
    if not reader.generation:
        reader.generation = state.generation = state.generation + 1
        if reader.parser == NO_PARSER:
            add_deadline(state.unrecognised, state.clock, reader.number, reader.generation)


@subroutine
def _expire(state: Record, heap: np.ndarray, clock: int) -> None:
    """Report the requests that have waited too long by this clock, and the flows that nothing recognised."""
    open_events.time_out(state, heap, clock - state.answer_wait)
    while True:
        number, generation = take_due(state.unrecognised, clock - _RECOGNITION_WAIT, MAX_READERS)
        if not number:
            break
        reader = state.readers[number]
        if reader.generation == generation and reader.parser == NO_PARSER and not reader.is_reported:
            _close(state, heap, reader)
    state.clock = clock


@subroutine
def _end_parser(state: Record, heap: np.ndarray, reader: Record) -> None:
    open_events.finish_all(state, heap, reader)
    reader.kept_bytes, reader.has_hello = 0, False
    for from_client in range(2):
        sender = reader.senders[from_client]
        sender.kept = sender.encoding = sender.event = sender.stage = 0


@subroutine
def _close(state: Record, heap: np.ndarray, reader: Record) -> None:
    """Read no more of a flow, and report what waits."""
    _end_parser(state, heap, reader)
    if reader.is_in_python:
        reader.is_reported |= ask_python(state, CLOSE, reader.number, 0, 0, 0) != 0
    if reader.transport in (STREAM, DATAGRAMS):
        open_events.name_service(state, heap, reader, reader.parser)
    _want(state, reader, NOTHING)
    for number in (reader.inbox, reader.first, reader.streams[0].early, reader.streams[1].early):
        while number:
            number = reassembly.release(state, reader, number)
    reader.streams[0].unread = reader.streams[1].unread = reader.generation = 0
    _unlink(state, reader)
    reader.newer, state.reader_pool.free = state.reader_pool.free, reader.number
    state.reader_of_slot[reader.slot], state.open_readers = 0, state.open_readers - 1
    state.held_bytes -= reader.held_bytes
