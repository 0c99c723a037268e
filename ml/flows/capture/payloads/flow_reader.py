"""One flow's bytes on their way to a parser: recognising the protocol, and putting TCP segments in order.

Lists of two hold the server's value and then the client's, so that `from_client` indexes them.
"""

from collections import deque
from typing import Any

import numpy as np

from ml.events.parser import LONGEST_MESSAGE, MALFORMED, Event, Parser
from ml.events.registry import PARSERS
from ml.events.service import netbios_sender, service_of
from ml.flows.capture.records import KEY

NOTHING = 1 << 62
"""As the position from which bytes are wanted: none are."""
_TRIES = {"tcp": 8, "udp": 1, "icmp": 1, "arp": 1}
_CANDIDATES = {name: [parser for parser in PARSERS if name in parser.transports] for name in _TRIES}
_ENOUGH_TURNS = 4
"""With this many segments, some from each side, a protocol that has not shown will not."""
_MOST_EARLY = 64
_MOST_HAND_OVERS = 4

Segment = tuple[int, bytes, int, bool, int, int]
"""Position, captured bytes, size on the wire, whether the client sent it, time, and the offset that it acknowledges."""


class SharedState:
    """What all readers of one capture write to."""

    def __init__(self, wanted: memoryview) -> None:
        self.wanted = wanted
        self.clock = 0
        self.held_bytes = 0
        self.parsers: dict[str, Any] = {}
        self.requests: deque[tuple[int, FlowReader, Event]] = deque()
        """Events that may still wait for an answer, with the clock at which each began."""
        self.events: list[Event] = []
        self.dns_messages: list[tuple[Any, ...]] = []
        """Those from TCP, as `MESSAGE` records of where they lie in `dns_payloads`."""
        self.dns_payloads = bytearray()


class FlowReader:
    """Implements `ParsedFlow`."""

    def __init__(
        self, state: SharedState, slot: int, serial: int, key: bytes, transport: str, ports: tuple[int, int]
    ) -> None:
        self._state, self.shared, self._wanted_at = state, state.parsers, 3 * slot
        self.serial, self._key, self.transport = serial, key, transport
        self.client_port, self.server_port = ports
        self.parser: Parser | None = None
        self.size = self.held_bytes = self._hand_overs = self._time = self._kept = self._began = 0
        self.closed = self._handing_over = self._oriented = False
        self.reported = False
        """Whether the flow has an event, so that it needs no `service` row."""
        self._swapped = False
        """Whether the content showed that the selector took the server for the client."""
        self._timed_out: Event | None = None
        self._waiting: dict[int, Event] = {}
        self._first: list[Segment] = []

    def start_stream(self, server_offset: int, client_offset: int, oriented: bool) -> None:
        """Prepare for TCP. `oriented` says that the client is known for certain."""
        self._oriented = oriented
        self._next = [server_offset, client_offset]
        self._unread = [b"", b""]
        self._early: tuple[list[Segment], list[Segment]] = ([], [])

    def take(self, segment: Segment) -> None:
        """Read a segment or a datagram."""
        try:
            if self.parser is None:
                self._recognise(segment)
            elif self.transport != "tcp":
                _, data, self.size, from_client, self._time, _ = segment
                self.parser.read(data, from_client != self._swapped, self._time)
            elif self._early[0] or self._early[1] or segment[0] > self._next[segment[3]]:
                self._reassemble(segment)
            else:
                self._append(segment)
        except MALFORMED:
            self.stop()

    def end(self) -> None:
        """Read what is still held, since no more will come, and report what waits."""
        try:
            if self.parser and self.transport == "tcp":
                for from_client in (True, False):
                    self._give_up_on_holes(from_client)
                    if self._unread[from_client]:
                        self._gap(from_client)
        except MALFORMED:
            pass
        self.stop()

    def begin(self, event: Event) -> None:
        self._waiting[id(event)] = event
        self._state.requests.append((self._state.clock, self, event))

    def finish(self, event: Event) -> None:
        if self._waiting.pop(id(event), None):
            self.emit(event.copy())
        elif (reported := event.pop("timed_out", None)) and reported != _answer(event):
            self.emit(event | {"late": True})

    def time_out(self, event: Event) -> None:
        """Report a request without waiting any longer for its answer."""
        if id(event) in self._waiting:
            self.finish(event)
            event["timed_out"], self._timed_out = _answer(event), event

    def emit(self, event: Event) -> None:
        if not (self.reported and event["kind"] == "service"):
            event["key"], event["swapped"] = self._key, event.pop("from_server", False) != self._swapped
            self._state.events.append(event)
        self.reported = True

    def stop(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._waiting or self._timed_out:
            for event in [*self._waiting.values(), self._timed_out or {}]:
                self.finish(event)
        if not self.reported and self.transport in ("tcp", "udp"):
            module = type(self.parser).__module__.rpartition(".")[2] if self.parser else "unknown"
            self.emit({"kind": "service", "time": self._began, "operation": module})
        self._want(NOTHING, NOTHING)
        self._hold(-self.held_bytes)
        # The queues of deadlines may refer to this reader for a while, and must not keep its buffers alive.
        self.parser, self._first, self._unread, self._early = None, [], [b"", b""], ([], [])

    def pause(self, microseconds: int) -> None:
        self._want(self._state.clock + microseconds, self._state.clock + microseconds)

    def hand_over(self) -> None:
        self._hand_overs += 1
        self._handing_over = True
        if self._hand_overs > _MOST_HAND_OVERS:
            self.stop()

    def keeps(self, size: int) -> None:
        if size != self._kept and not self.closed:
            self._hold(size - self._kept)
            self._kept = size

    def read_dns(self, data: bytes, size: int, from_client: bool, time: int) -> None:
        state, start, self.reported = self._state, len(self._state.dns_payloads), True
        state.dns_payloads += data
        key, sender = np.frombuffer(self._key, KEY)[0], from_client != self._swapped
        state.dns_messages.append((key, self.serial, time, state.clock, start, start + len(data), size, sender))

    def _want(self, of_server: int, of_client: int) -> None:
        wanted, at = self._state.wanted, self._wanted_at
        # The serial is written last, because the selector may be reading in another thread.
        wanted[at + 1], wanted[at + 2], wanted[at] = of_server, of_client, self.serial

    def _skip_to(self, from_client: bool, position: int) -> None:
        wanted, at = self._state.wanted, self._wanted_at
        if wanted[at] != self.serial:
            self._want(-NOTHING, -NOTHING)
        wanted[at + 1 + from_client] = position

    def _hold(self, size: int) -> None:
        self.held_bytes += size
        self._state.held_bytes += size

    def _recognise(self, segment: Segment) -> None:
        first = self._first
        first.append(segment)
        if len(first) == 1:
            self._began = segment[4]
            client, server = (segment[1], b"") if segment[3] else (b"", segment[1])
        else:
            client, server = _leading_bytes(first, True), _leading_bytes(first, False)
        for candidate in _CANDIDATES[self.transport]:
            if candidate.recognises(client, server):
                break
            if not self._oriented and candidate.recognises(server, client):
                self._swapped, self.client_port, self.server_port = True, self.server_port, self.client_port
                break
        else:
            self._hold(len(segment[1]))
            if service := service_of(self.transport, client, server):
                sender = netbios_sender(client) if service == "netbios" else None
                self.emit({"kind": "service", "time": self._began, "operation": service, "name": sender})
            if service or len(first) >= _TRIES[self.transport] or (client and server and len(first) >= _ENOUGH_TURNS):
                self.stop()
            return
        self.parser, self._first, self._oriented = candidate(self), [], True
        if self.held_bytes:
            self._hold(-self.held_bytes)
        for earlier in first:
            if not self.closed:
                self.take(earlier)

    def _reassemble(self, segment: Segment) -> None:
        offset, data, _, from_client, _, acknowledged = segment
        early = self._early[from_client]
        if self._early[not from_client] and acknowledged > self._next[not from_client]:
            # The capture missed bytes that did arrive, so they will not be sent again.
            self._give_up_on_holes(not from_client, acknowledged)
            if not self.closed:
                self.take(segment)
        elif offset <= self._next[from_client]:
            self._append(segment)
            if early:
                self._read_early(from_client)
        else:
            early.append(segment)
            early.sort(reverse=True)
            self._hold(len(data))
            if len(early) > _MOST_EARLY:
                self._give_up_on_holes(from_client)

    def _read_early(self, from_client: bool) -> None:
        while (early := self._early[from_client]) and early[-1][0] <= self._next[from_client]:
            self._hold(-len(early[-1][1]))
            self._append(early.pop())

    def _give_up_on_holes(self, from_client: bool, before: int = NOTHING) -> None:
        while (early := self._early[from_client]) and self._next[from_client] < before:
            self._next[from_client] = early[-1][0]
            self._gap(from_client)
            self._read_early(from_client)

    def _append(self, segment: Segment) -> None:
        """Pass the parser the new bytes of a segment that begins at or before the next byte of its stream."""
        offset, data, size, from_client, time, _ = segment
        known, parser = self._next[from_client] - offset, self.parser
        if known >= size or parser is None:
            return
        self._time, sender, before = time, from_client != self._swapped, self._unread[from_client]
        fresh = data[known:] if known else data
        unread, used, end = before + fresh, 0, offset + known + len(fresh)
        while unread and (used := parser.read(unread, sender, time)) > 0:
            if self.closed:
                return
            used, unread = used - len(unread), unread[used:]
            if self._handing_over:
                break
        if self.closed:
            return
        if used > 0:
            end += used
            self._skip_to(from_client, end)
        is_cut = end < offset + size
        self._next[from_client], self._unread[from_client] = offset + size if is_cut else end, unread
        if unread or before:
            self._hold(len(unread) - len(before))
        if self._handing_over:
            self._start_again()
        elif is_cut or len(unread) > LONGEST_MESSAGE:
            self._gap(from_client)

    def _gap(self, from_client: bool) -> None:
        unread, self._unread[from_client] = self._unread[from_client], b""
        self._hold(-len(unread))
        if self.parser:
            self.parser.gap(unread, from_client != self._swapped, self._time)

    def _start_again(self) -> None:
        """Recognise the protocol afresh, from the bytes that the last parser left."""
        left: list[Segment] = []
        for from_client in (True, False):
            if unread := self._unread[from_client]:
                self._next[from_client] -= len(unread)
                left.append((self._next[from_client], unread, len(unread), from_client, self._time, 0))
            left += reversed(self._early[from_client])
        self.parser, self._handing_over, self.reported, self._kept = None, False, True, 0
        self._hold(-self.held_bytes)
        self.start_stream(self._next[False], self._next[True], True)
        for segment in left:
            if not self.closed:
                self.take(segment)


def _answer(event: Event) -> list[Any]:
    return [event.get(column) for column in ("status", "outcome", "file_type", "certificate_sha1")]


def _leading_bytes(segments: list[Segment], from_client: bool) -> bytes:
    """One side's bytes, from the earliest that came up to the first hole."""
    own = [segment for segment in segments if segment[3] == from_client]
    own.sort()
    joined = b""
    for offset, data, _, _, _, _ in own:
        if (known := own[0][0] + len(joined) - offset) >= 0:
            joined += data[known:]
    return joined
