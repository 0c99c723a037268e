"""Flows from an interface."""

import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ml.events.table import no_events
from ml.flows.capture.live import ring
from ml.flows.capture.live.event_queue import EventQueue
from ml.flows.capture.live.interfaces import NetworkInterface, can_capture, check_filter, list_interfaces
from ml.flows.capture.live.load_shedding import LoadShedder, Work
from ml.flows.capture.live.packet_buffer import PacketBuffer
from ml.flows.capture.meter.flow_meter import MAX_FLOWS, Meter
from ml.flows.capture.records import FRAME, SECOND

__all__ = ["CaptureCounters", "LiveCapture", "NetworkInterface", "can_capture", "check_filter", "list_interfaces"]

QUEUE_PACKETS = 1 << 20
# The kernel has handed over every packet older than this, so the meter's clock may lag real time by this much.
_SETTLING = round(5 * ring.BLOCK_TIMEOUT_S * SECOND)
_ENOUGH_BATCHES = 4
# The capturing thread waits this long for the interpreter lock after each compiled call. At 5 ms the ring overflows.
_SWITCH_SECONDS = 0.0005


@dataclass(frozen=True)
class CaptureCounters:
    """Totals since the capture opened. Packets that passed the filter number `packets + kernel_drops`."""

    packets: int
    """Read from the kernel. Each is in a flow, skipped, or one of the `queue_drops`."""
    kernel_drops: int
    queue_drops: int
    skipped: Counter[str]
    open_flows: int
    closed_early: int
    """Flows closed because the table was full."""
    last_packet_time: datetime | None
    waited_s: float
    """How long the oldest packet in the queue has been waiting."""
    event_drops: int = 0
    """Packets that were metered, but not read for events, because the capture had fallen behind."""


class LiveCapture:
    """Meters an interface while the context is open, with checkpoints.

    A thread decodes packets into a bounded queue, so the caller may do other work between polls. Another parses
    their payloads. When a queue fills, `shedder` says which work is left undone.
    """

    def __init__(
        self,
        interface: str,
        bpf_filter: str = "",
        *,
        pieces: bool = False,
        events: bool = False,
        max_flows: int = MAX_FLOWS,
        queue_packets: int = QUEUE_PACKETS,
        ring_blocks: int = ring.BLOCKS,
        buffer: PacketBuffer | None = None,
    ) -> None:
        self._buffer = buffer
        self.shedder = LoadShedder()
        self._events = EventQueue(self.shedder) if events else None
        self._source = (interface, bpf_filter, ring_blocks)
        self._meter = Meter(pieces=pieces, checkpoints=True, max_flows=max_flows)
        self._queue: deque[np.ndarray] = deque()
        self._queue_packets = queue_packets
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(stage,), name=f"{name} on {interface}", daemon=True)
            for name, stage in [("capture", self._read), ("parsing", self._parse)][: 1 + events]
        ]
        self._dequeued, self._last_fill = 0, 0.0
        # Only the reader writes these.
        self._enqueued = self._queue_drops = self._kernel_drops = self._latest_ns = self._complete_until = 0
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        # Running on empty input compiles the kernels before the first packet arrives.
        ring.compile_walk()
        list(self._meter.feed(self._meter.decoder.packets(np.zeros(0, np.uint8), np.zeros(0, FRAME))))
        self._meter.take()
        self._ring = ring.Ring(*self._source)
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._ring.close()

    def poll(self, timeout_s: float) -> pa.Table:
        """Meter for this long, or less if many rows finish, and return the ended flows and checkpoints."""
        if self._failure:
            raise self._failure
        # A queue that is full at only one poll was not being polled, as when the caller's database is away.
        fill = (self._enqueued - self._dequeued) / self._queue_packets
        self.shedder.observe(min(fill, self._last_fill))
        deadline, self._last_fill = time.monotonic() + timeout_s, fill
        batches: list[pa.Table] = []
        while True:
            complete_until = self._complete_until
            for _ in range(len(self._queue)):
                batches += self._meter_next()
                if len(batches) >= _ENOUGH_BATCHES:
                    return pa.concat_tables(batches)
            batches += self._meter.feed(now=complete_until)
            if (remaining := deadline - time.monotonic()) <= 0:
                return pa.concat_tables([*batches, self._meter.take()])
            time.sleep(min(remaining, ring.BLOCK_TIMEOUT_S))

    def finish(self) -> pa.Table:
        """Stop capturing, and return every flow that is left, open ones included."""
        return pa.concat_tables(self.drain())

    def drain(self) -> Iterator[pa.Table]:
        """The same as `finish`, in batches."""
        self._stop()
        while self._queue:
            yield from self._meter_next()
        if self._events:
            self._events.finish()
        yield from self._meter.finish()

    def take_events(self) -> pa.Table:
        """The events found since the last call, if they were asked for."""
        return self._events.take() if self._events else no_events()

    def fault(self) -> str:
        """Why no packet can arrive now, or "". The capture goes on by itself once that is mended."""
        return self._ring.fault()

    def counters(self) -> CaptureCounters:
        oldest: Any = self._queue[0] if self._queue else ()
        return CaptureCounters(
            packets=self._meter.decoder.frames,
            kernel_drops=self._kernel_drops,
            queue_drops=self._queue_drops,
            skipped=self._meter.skipped,
            open_flows=int(self._meter.state["open"]),
            closed_early=int(self._meter.state["evicted"]),
            last_packet_time=datetime.fromtimestamp(self._latest_ns / 1e9, UTC) if self._latest_ns else None,
            waited_s=time.time() - int(oldest["time"][0]) / SECOND if len(oldest) else 0.0,
            event_drops=self._events.drops if self._events else 0,
        )

    def _meter_next(self) -> list[pa.Table]:
        packets = self._queue.popleft()
        self._dequeued += len(packets)
        return list(self._meter.feed(packets))

    def _stop(self) -> None:
        if not self._stopping.is_set():
            self._ring.stop()
            self._stopping.set()
            for thread in self._threads:
                thread.join()

    def _run(self, stage: Callable[[], None]) -> None:
        try:
            stage()
        except Exception as error:  # Raised again by `poll`, in the caller's thread.
            self._failure = error

    def _read(self) -> None:
        try:
            while not self._stopping.is_set():
                self._ring.wait()
                self._drain()
        finally:
            # The ring still has packets, even if the interface has been removed.
            time.sleep(_SETTLING / SECOND)
            self._drain()

    def _parse(self) -> None:
        while self._events and not self._stopping.is_set():
            self._events.wait(ring.BLOCK_TIMEOUT_S)
            self._events.parse(self._complete_until)

    def _drain(self) -> None:
        began = time.time_ns() // 1000
        for data, frames in self._ring.ready():
            self.shedder.observe(self._ring.fill())
            if len(frames):
                self._add(data, frames)
            self._kernel_drops = self._ring.drops()
        self._complete_until = began - _SETTLING

    def _add(self, data: np.ndarray, frames: np.ndarray) -> None:
        self._latest_ns, first_number = int(frames["time_ns"][-1]), self._meter.decoder.frames
        packets = self._meter.decoder.packets(data, frames)
        if self._buffer and not self.shedder.skips(Work.KEPT_PACKETS, len(packets)):
            self._buffer.add(data, frames, packets, first_number)
        if self._events:
            self._events.add(data, frames, packets, first_number)
        if self._enqueued - self._dequeued + len(packets) > self._queue_packets:
            self._queue_drops += len(packets)
        else:
            self._enqueued += len(packets)
            self._queue.append(packets)
