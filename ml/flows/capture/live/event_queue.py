"""Events from an interface: payloads wait here between the capturing thread and the parsing one."""

import threading
from collections import deque

import numpy as np
import pyarrow as pa

from ml.events.file_types import file_type
from ml.events.tls import client_hello
from ml.flows.capture.live.load_shedding import LoadShedder, Work
from ml.flows.capture.payloads.extractor import EventExtractor
from ml.flows.capture.payloads.segments import ENDED
from ml.flows.capture.payloads.selection import Segments
from ml.flows.capture.records import FRAME, PACKET, SECOND
from ml.flows.table import TCP, UDP

ANSWER_WAIT = 2 * SECOND
QUEUE_BYTES = 64 << 20
MOST_UNTAKEN = 1 << 17
"""Parsing waits while there are this many events that nobody has taken."""
LONG_FLOW_BYTES = 16_384


class EventQueue:
    """When parsing falls behind, payloads are dropped and counted, and metering goes on."""

    def __init__(self, shedder: LoadShedder, queue_bytes: int = QUEUE_BYTES) -> None:
        self.drops = 0
        """Packets whose payload was wanted and not read."""
        self._shedder = shedder
        self._extractor, self._extracting = EventExtractor(ANSWER_WAIT), threading.Lock()
        self._queue: deque[Segments] = deque()
        self._has_news = threading.Event()
        self._queue_bytes = queue_bytes
        # Each of these has one thread that writes it.
        self._added = self._removed = 0
        # Reading nothing compiles everything, before any packet has to wait for that.
        nothing = (np.zeros(0, np.uint8), np.zeros(0, FRAME), np.zeros(0, PACKET), 0)
        self._extractor.read(self._extractor.selector.select(*nothing).copied())
        client_hello(b"", "q")
        file_type(b"")

    def add(self, data: np.ndarray, frames: np.ndarray, packets: np.ndarray, first_number: int) -> None:
        segments = self._extractor.selector.select(data, frames, packets, first_number)
        self._shedder.observe((self._added - self._removed) / self._queue_bytes, most=Work.EVENTS)
        if self._shedder.skips(Work.EVENTS, _count(segments)):
            self.drops += _count(segments)
            return
        if self._shedder.is_shed(Work.LONG_FLOW_EVENTS):
            rows = segments.rows
            is_late = (rows["client_sent"] + rows["server_sent"] >= LONG_FLOW_BYTES) & (rows["flags"] & ENDED == 0)
            is_late &= np.isin(rows["key"]["protocol"], (TCP, UDP))
            segments = segments._replace(rows=rows.compress(~is_late))
            self._drop(Work.LONG_FLOW_EVENTS, len(rows) - len(segments.rows))
        segments = segments.copied()
        if self._added - self._removed + _size(segments) > self._queue_bytes:
            self._drop(Work.EVENTS, _count(segments))
        elif _count(segments):
            self._added += _size(segments)
            self._queue.append(segments)
            self._has_news.set()

    def wait(self, seconds: float) -> None:
        """Until something is added, or for this long."""
        self._has_news.wait(seconds)
        self._has_news.clear()

    def parse(self, complete_until: int, most_untaken: float = MOST_UNTAKEN) -> None:
        """Parse what waits. No packet from before `complete_until` is still to be added."""
        while self._extractor.ready < most_untaken:
            with self._extracting:
                if not self._queue:
                    self._extractor.advance(self._extractor.selector.clock_at(complete_until))
                    return
                segments = self._queue.popleft()
                self._extractor.read(segments)
                self._removed += _size(segments)

    def finish(self) -> None:
        """Call this once no other thread adds or parses."""
        self.parse(0, float("inf"))
        self._extractor.finish()

    def take(self) -> pa.Table:
        with self._extracting:
            found = self._extractor.set_aside()
        return found()

    def _drop(self, work: Work, packets: int) -> None:
        self.drops += packets
        self._shedder.record(work, packets)


def _count(segments: Segments) -> int:
    return len(segments.rows) + len(segments.dns)


def _size(segments: Segments) -> int:
    return segments.rows.nbytes + segments.dns.nbytes + len(segments.payloads)
