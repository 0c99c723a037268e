"""Puts a flow's segments in order, and says what its reader should do next.

Every segment passes from the reader's inbox to its side's `early` list, and from there to the end of `unread`.
"""

import numpy as np

from ml.flows.capture.payloads.heap import joined
from ml.flows.capture.payloads.state import GAP, NO_PARSER, NOTHING, READ, RECOGNISE, SEGMENT_BYTES, STREAM
from ml.runtime.byte_spans import after, size_of
from ml.runtime.jit import Record, step, subroutine

_MOST_EARLY = 64


@subroutine
def hold(state: Record, reader: Record, position: int, data: int, size: int, from_client: int, time: int) -> int:
    """Put a new segment at the front of the inbox, and return its number. `MAX_HELD_BYTES` leaves room for it."""
    pool = state.segment_pool
    number = pool.free
    if number:
        pool.free = state.segments[number].following
    else:
        number = pool.used = pool.used + 1
    segment = state.segments[number]
    segment.position, segment.data, segment.size, segment.from_client = position, data, size, from_client
    segment.time, segment.acknowledged, segment.following, reader.inbox = time, 0, reader.inbox, number
    reader.queued_bytes += max(size_of(data), SEGMENT_BYTES)
    return number


@step
def release(state: Record, reader: Record, number: int) -> int:
    """Return the segment that followed it."""
    segment, pool = state.segments[number], state.segment_pool
    following = segment.following
    reader.queued_bytes -= max(size_of(segment.data), SEGMENT_BYTES)
    segment.data, segment.following, pool.free = 0, pool.free, number
    return following


@step
def reverse_onto(state: Record, number: int, rest: int) -> int:
    """Return a list of these segments, last first, and then the rest."""
    while number:
        segment = state.segments[number]
        following = segment.following
        segment.following, rest, number = rest, number, following
    return rest


@subroutine
def next_task(state: Record, heap: np.ndarray, reader: Record) -> tuple[int, int, int, int]:
    """The task or 0, and its side. For READ also the position at which the side's `unread` ends, and a size.

    A datagram becomes all of `unread`, and the size is its own on the wire. For TCP it is how much was cut off.
    """
    while True:
        is_stream = reader.parser != NO_PARSER and reader.transport == STREAM
        for from_client in range(1, -1 if is_stream else 1, -1):
            stream = reader.streams[from_client]
            if stream.has_gap:
                stream.has_gap = False
                return GAP, from_client, 0, 0
            while stream.early and state.segments[stream.early].position <= stream.next:
                segment = state.segments[stream.early]
                known, data, size, time = stream.next - segment.position, segment.data, segment.size, segment.time
                stream.early, stream.early_count = release(state, reader, stream.early), stream.early_count - 1
                if known < size:
                    fresh = after(data, known)
                    stream.unread, reader.time = joined(state, heap, stream.unread, fresh), time
                    return READ, from_client, stream.next + size_of(fresh), size - known - size_of(fresh)
            if stream.early and stream.next < stream.lost_before:
                stream.next = state.segments[stream.early].position
                return GAP, from_client, 0, 0
            stream.lost_before = -NOTHING
            if reader.is_ending and not reader.inbox and (stream.early or size_of(stream.unread)):
                stream.next = state.segments[stream.early].position if stream.early else stream.next
                return GAP, from_client, 0, 0
        if not reader.inbox:
            return 0, 0, 0, 0
        if not reader.parser:
            return RECOGNISE, 0, 0, 0
        segment = state.segments[reader.inbox]
        if not is_stream:
            from_client, size, reader.time = segment.from_client, segment.size, segment.time
            reader.streams[from_client].unread = segment.data
            reader.inbox = release(state, reader, reader.inbox)
            return READ, from_client, 0, size
        peer = reader.streams[1 - segment.from_client]
        if peer.early and segment.acknowledged > peer.next:
            # The capture missed bytes that did arrive, so they will not be sent again.
            peer.lost_before = segment.acknowledged
        else:
            _sort_in(state, reader)


@step
def _sort_in(state: Record, reader: Record) -> None:
    """Move the first segment of the inbox to its place among its side's."""
    number = reader.inbox
    segment = state.segments[number]
    stream, reader.inbox = reader.streams[segment.from_client], segment.following
    before, later = 0, stream.early
    while later and state.segments[later].position <= segment.position:
        before, later = later, state.segments[later].following
    segment.following, stream.early_count = later, stream.early_count + 1
    if before:
        state.segments[before].following = number
    else:
        stream.early = number
    if segment.position > stream.next and stream.early_count > _MOST_EARLY:
        stream.lost_before = NOTHING


@subroutine
def put_back(state: Record, reader: Record) -> None:
    """Return all that no parser has read to the inbox, the client's bytes first."""
    for from_client in range(2):
        stream = reader.streams[from_client]
        reader.inbox = reverse_onto(state, reverse_onto(state, stream.early, 0), reader.inbox)
        size = size_of(stream.unread)
        if size:
            stream.next -= size
            hold(state, reader, stream.next, stream.unread, size, from_client, reader.time)
        stream.early = stream.early_count = stream.unread = 0
        stream.lost_before = -NOTHING


@subroutine
def leading_bytes(state: Record, heap: np.ndarray, reader: Record, from_client: int) -> int:
    """One side's bytes among the `first` segments, from the earliest that came up to the first hole."""
    leading, end = 0, -NOTHING
    while True:
        chosen, number = 0, reader.first
        while number:
            segment = state.segments[number]
            adds = end == -NOTHING or segment.position <= end < segment.position + size_of(segment.data)
            is_earliest = not chosen or segment.position <= state.segments[chosen].position
            if segment.from_client == from_client and adds and is_earliest:
                chosen = number
            number = segment.following
        if not chosen:
            return leading
        segment = state.segments[chosen]
        leading = joined(state, heap, leading, after(segment.data, max(end - segment.position, 0)))
        end = segment.position + size_of(segment.data)
