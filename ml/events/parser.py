"""What a protocol's parser implements, and what it may call.

A parser is made for one flow, once `recognises` has accepted the flow's first bytes. It never sees packets: TCP arrives
in order and without repeats, and other transports one datagram at a time. Times are microseconds since 1970.
"""

import struct
from collections.abc import Hashable
from typing import Any, ClassVar, Protocol

from ml.events.table import LONGEST_TEXT

Event = dict[str, Any]
"""Columns of the event table by name. The flow's addresses, ports and Community ID are added later.

With `from_server` set to True, the flow's server is this event's `src`.
"""

LONGEST_MESSAGE = 1 << 16
"""A parser that waits for more bytes than this gets a `gap` instead."""
LONGEST_ENCODED = 4 * LONGEST_TEXT
"""No more bytes than this can matter to a text."""
MALFORMED = (LookupError, ValueError, OverflowError, struct.error)
"""A parser may let these escape on bytes that make no sense. The flow is then read no further."""


class ParsedFlow(Protocol):
    """The flow that a parser reads."""

    transport: str
    size: int
    """The current datagram's length on the wire, which is more than was captured if it was cut."""
    shared: dict[str, Any]
    """State that all flows of the capture share. Whoever stores something here bounds it."""

    def begin(self, event: Event) -> None: ...
    def finish(self, event: Event) -> None: ...
    def emit(self, event: Event) -> None: ...

    def stop(self) -> None:
        """Read no more of this flow, and report the events that still wait."""

    def pause(self, microseconds: int) -> None:
        """Pass over this flow's datagrams for so long."""

    def hand_over(self) -> None:
        """Recognise the protocol afresh from the bytes after the current message."""

    def keeps(self, size: int) -> None:
        """Say how many bytes the parser now keeps, so that they count against the limit for all flows."""

    def read_dns(self, data: bytes, size: int, from_client: bool, time: int) -> None:
        """Pass a DNS message to the kernel that reads them."""


class RecentItems:
    """A mapping for `shared` that keeps at least this many of the items put last, and at most twice as many."""

    def __init__(self, size: int = 1 << 15) -> None:
        self._size = size
        self._newer: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}

    def get(self, key: Hashable) -> Any:
        found = self._newer.get(key)
        return self._older.get(key) if found is None else found

    def put(self, key: Hashable, value: Any) -> None:
        if len(self._newer) >= self._size:
            self._older, self._newer = self._newer, {}
        self._newer[key] = value


class Parser:
    """Subclasses implement `recognises` and `read`, and are listed in `registry`."""

    transports: ClassVar[tuple[str, ...]] = ("tcp",)
    """Any of tcp, udp, icmp and arp."""
    opening: ClassVar[bytes] = b"."
    """One side's bytes begin so in every flow that `recognises` accepts. Other flows then never reach Python.

    It is a pattern of the kind that `ml.runtime.byte_patterns` describes.
    """

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        """Whether these first bytes of each side, either of which may be empty, show this protocol.

        It is asked again after each of a flow's first few segments, so it may wait for the other side to speak. Where
        the capture missed the flow's start, it is also asked with the sides exchanged. It must be quick and not raise.
        """
        raise NotImplementedError

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        """Read one message from the start of `data`, which is all that one side has sent and is still unread.

        Return how many bytes it takes up, and be called again with the rest. Return 0 to wait for more bytes. Return
        more than `len(data)` to skip bulk content, which then costs nothing. For a datagram the result is ignored.
        """
        raise NotImplementedError

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        """Bytes after `unread` were not captured, or the flow ended there. Gaps in skipped content are not reported.

        If this does not stop the flow, the next `read` begins at the start of a later segment.
        """
        self.flow.stop()

    def emit(self, kind: str, time: int, **columns: Any) -> None:
        """Report a whole event."""
        columns["kind"], columns["time"] = kind, time
        self.flow.emit(columns)

    def begin(self, kind: str, time: int, **columns: Any) -> Event:
        """Hold a request's event, so that its answer can be filled in before `finish`.

        It is reported as it stands if the flow ends or the answer takes too long. In the second case `finish` reports
        it again, marked `late`.
        """
        columns["kind"], columns["time"] = kind, time
        self.flow.begin(columns)
        return columns

    def finish(self, event: Event, **columns: Any) -> None:
        """Report an event that `begin` made. Calling this again does nothing."""
        event.update(columns)
        self.flow.finish(event)


def text(data: bytes, encoding: str = "utf-8") -> str:
    """Bytes as a column's text. The table cuts it to length and escapes control characters."""
    return data[:LONGEST_ENCODED].decode(encoding, "backslashreplace")


def host_name(authority: bytes) -> str:
    """A host as the `name` column spells it: in lower case, and without a port, brackets or a final dot."""
    if authority[:1] == b"[":
        authority = authority[1:].partition(b"]")[0]
    elif authority.count(b":") == 1:
        authority = authority.partition(b":")[0]
    return text(authority.removesuffix(b".").lower())
