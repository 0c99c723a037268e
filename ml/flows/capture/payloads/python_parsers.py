"""Runs the parsers of the rarer protocols, which are written in Python, when the kernel calls for them."""

from collections import deque
from typing import Any

import numpy as np

from ml.events.http import decoded
from ml.events.ntlm import begin_ntlm_in_header, has_credentials
from ml.events.parser import MALFORMED, Event, Parser
from ml.events.registry import PARSERS
from ml.events.table import FAILURE, SUCCESS
from ml.flows.capture.payloads.heap import Heap
from ml.flows.capture.payloads.http_messages import HAS_CREDENTIALS, HAS_NTLM, MOST_PIPELINED
from ml.flows.capture.payloads.state import (
    CLOSE,
    DECODE,
    FIRST_PYTHON_PARSER,
    GAP,
    LOGIN,
    MAX_WAITING,
    NO_PARSER,
    READ,
    RECOGNISE,
    TRANSPORTS,
)
from ml.runtime.byte_spans import bytes_at

CANDIDATES = [
    {number: parser for number, parser in enumerate(PARSERS, FIRST_PYTHON_PARSER) if name in parser.transports}
    for name in TRANSPORTS
]
"""For each transport, its parsers by their numbers."""


class PythonParsers:
    """What those of one capture share, and write to."""

    def __init__(self, state: np.void, heap: Heap, answer_wait: int) -> None:
        self._state, self._readers, self._heap, self._answer_wait = state, state["readers"], heap, answer_wait
        self._flows: dict[int, _Flow] = {}
        self.clock = 0
        self.shared: dict[str, Any] = {}
        self.requests: deque[tuple[int, _Flow, Event]] = deque()
        """Events that may still wait for an answer, with the clock at which each began."""
        self.events: list[Event] = []
        self.dns_messages: list[tuple[Any, ...]] = []
        """Those from TCP, as `MESSAGE` records of where they lie in `dns_payloads`."""
        self.dns_payloads = bytearray()

    def answer(self, task: int, number: int, first: int, second: int, from_client: int, time: int, clock: int) -> int:
        """Do a task for the reader with this number.

        | Task | `first` | `second` | Gives |
        | READ, GAP | The unread bytes | A datagram's size | What `Parser.read` does |
        | RECOGNISE | The client's bytes | The server's | The parser's number |
        | CLOSE | | | Whether the flow has an event |
        | DECODE | A body's start | Its encoding | The size of the content, which is put at the heap's top |
        | LOGIN | An HTTP authorization | The request's handle | HAS_CREDENTIALS and HAS_NTLM |
        | LOGIN_ANSWER | The response's status | The request's handle | |
        """
        self.advance(clock)
        if task == CLOSE:
            flow = self._flows.pop(number)
            flow.stop()
            return flow.reported
        heap = self._heap.data.data
        if task in (READ, GAP):
            return self._flows[number].parse(task, bytes_at(heap, first), second, bool(from_client), time)
        if task == RECOGNISE:
            return self._recognise(number, bytes_at(heap, first), bytes_at(heap, second))
        if task == DECODE:
            content, to = decoded(bytes_at(heap, first), bytes_at(heap, second)), int(self._state["top"])
            heap[to : to + len(content)] = content
            return len(content)
        if task == LOGIN:
            return self._flow(number).begin_login(second, bytes_at(heap, first), time)
        self._flows[number].finish_login(second, status=first)
        return 0

    def advance(self, clock: int) -> None:
        """Report the requests that have waited too long by this clock."""
        requests, self.clock = self.requests, clock
        while requests and (requests[0][0] + self._answer_wait <= clock or len(requests) > MAX_WAITING):
            _, flow, event = requests.popleft()
            flow.time_out(event)

    def _recognise(self, number: int, client: bytes, server: bytes) -> int:
        reader = self._readers[number]
        is_oriented = bool(reader["is_oriented"])
        for parser, candidate in CANDIDATES[reader["transport"]].items():
            if not candidate.recognises(client, server):
                if is_oriented or not candidate.recognises(server, client):
                    continue
                reader["is_swapped"] = True
            flow = self._flow(number)
            flow.parser = candidate(flow)
            return parser
        return NO_PARSER

    def _flow(self, number: int) -> "_Flow":
        return self._flows.get(number) or self._flows.setdefault(number, _Flow(self, self._readers[number]))


class _Flow:
    """Implements `ParsedFlow`."""

    def __init__(self, parsers: PythonParsers, reader: np.void) -> None:
        self._parsers, self._reader, self.shared = parsers, reader, parsers.shared
        self._key, self._swapped = reader["key"].tobytes(), bool(reader["is_swapped"])
        self.transport, reader["is_in_python"] = TRANSPORTS[reader["transport"]], True
        self.parser: Parser | None = None
        self.size, self.reported = 0, False
        self._timed_out: Event | None = None
        self._waiting: dict[int, Event] = {}
        self._logins: dict[int, Event] = {}
        """NTLM's in HTTP, by the handles of their requests."""

    def parse(self, task: int, unread: bytes, size: int, from_client: bool, time: int) -> int:
        assert self.parser
        try:
            if task == READ:
                self.size = size
                return max(self.parser.read(unread, from_client, time), 0)
            self.parser.gap(unread, from_client, time)
        except MALFORMED:
            self.stop()
        return 0

    def begin_login(self, request: int, authorization: bytes, time: int) -> int:
        if login := begin_ntlm_in_header(Parser(self), authorization, time):
            self._logins[request] = login
            if len(self._logins) > MOST_PIPELINED:
                del self._logins[next(iter(self._logins))]
        return HAS_CREDENTIALS * has_credentials(authorization) | HAS_NTLM * bool(login)

    def finish_login(self, request: int, status: int) -> None:
        if login := self._logins.pop(request, None):
            login["outcome"] = FAILURE if status in (401, 407) else SUCCESS
            self.finish(login)

    def begin(self, event: Event) -> None:
        self._waiting[id(event)] = event
        self._parsers.requests.append((self._parsers.clock, self, event))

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
        event["key"], event["swapped"] = self._key, event.pop("from_server", False) != self._swapped
        self._parsers.events.append(event)
        self.reported = True

    def stop(self) -> None:
        # The queue of deadlines may refer to this flow for a while, and must not keep its parser alive.
        self._reader["is_stopping"], self.parser = True, None
        if self._waiting or self._timed_out:
            for event in [*self._waiting.values(), self._timed_out or {}]:
                self.finish(event)

    def pause(self, microseconds: int) -> None:
        self._reader["paused_until"] = self._parsers.clock + microseconds

    def hand_over(self) -> None:
        self._reader["is_handing_over"] = True

    def keeps(self, size: int) -> None:
        self._reader["kept_bytes"] = size

    def read_dns(self, data: bytes, size: int, from_client: bool, time: int) -> None:
        parsers, start, self.reported = self._parsers, len(self._parsers.dns_payloads), True
        parsers.dns_payloads += data
        flow = (self._reader["key"].item(), int(self._reader["serial"]))
        parsers.dns_messages.append(
            (*flow, time, parsers.clock, start, start + len(data), size, from_client != self._swapped)
        )


def _answer(event: Event) -> list[Any]:
    return [event.get(column) for column in ("status", "outcome", "file_type", "certificate_sha1")]
