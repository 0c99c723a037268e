"""Events from an interface: payloads wait here between the capturing thread and the caller's."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from ml.events.http_headers import HeaderReader
from ml.flows.capture.payloads.extractor import EventExtractor
from ml.flows.capture.payloads.selection import Segments
from ml.flows.capture.records import FRAME, PACKET, SECOND

ANSWER_WAIT = 2 * SECOND
QUEUE_BYTES = 64 << 20


class EventQueue:
    """When parsing falls behind, payloads are dropped and counted, and metering goes on."""

    def __init__(self, queue_bytes: int = QUEUE_BYTES) -> None:
        self.drops = 0
        """Packets whose payload was wanted and not read."""
        self._may_parse = threading.Event()
        self._may_parse.set()
        self._extractor = EventExtractor(ANSWER_WAIT)
        self._queue: deque[Segments] = deque()
        self._queue_bytes = queue_bytes
        # Each of these has one thread that writes it.
        self._added = self._removed = 0
        # Reading nothing compiles everything, before any packet has to wait for that.
        nothing = (np.zeros(0, np.uint8), np.zeros(0, FRAME), np.zeros(0, PACKET), 0)
        self._extractor.read(self._extractor.selector.select(*nothing).copied())
        HeaderReader().read(b"")

    @property
    def is_behind(self) -> bool:
        return bool(self._queue)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the other thread from parsing, while the capturing thread empties the kernel's ring.

        Parsing holds the interpreter lock. The capturing thread would wait 5 ms for it after each compiled call, and
        the ring would overflow before this queue did.
        """
        self._may_parse.clear()
        try:
            yield
        finally:
            self._may_parse.set()

    def add(self, data: np.ndarray, frames: np.ndarray, packets: np.ndarray, first_number: int) -> None:
        segments = self._extractor.selector.select(data, frames, packets, first_number).copied()
        if self._added - self._removed + _size(segments) > self._queue_bytes:
            self.drops += len(segments.rows) + len(segments.dns)
        elif len(segments.rows) + len(segments.dns):
            self._added += _size(segments)
            self._queue.append(segments)

    def parse(self, seconds: float, complete_until: int) -> None:
        """Parse for about this long at most. No packet from before `complete_until` is still to be added."""
        deadline = time.monotonic() + seconds
        while self._queue:
            if not self._may_parse.wait(min(seconds, 1)):
                return
            segments = self._queue.popleft()
            self._removed += _size(segments)
            self._extractor.read(segments)
            if time.monotonic() > deadline:
                return
        self._extractor.advance(self._extractor.selector.clock_at(complete_until))

    def finish(self) -> None:
        self.parse(float("inf"), 0)
        self._extractor.finish()

    def take(self) -> pa.Table:
        return self._extractor.take()


def _size(segments: Segments) -> int:
    return segments.rows.nbytes + segments.dns.nbytes + len(segments.keys) + len(segments.payloads)
