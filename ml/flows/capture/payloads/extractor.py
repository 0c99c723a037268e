"""The stage that files and interfaces share: segments in, rows of the event table out."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from ml.events.parser import Event
from ml.events.table import no_events
from ml.flows.capture.payloads.dns_messages import MESSAGE, DnsReader
from ml.flows.capture.payloads.flow_readers import read_segments
from ml.flows.capture.payloads.heap import Heap
from ml.flows.capture.payloads.kernel_rows import KernelRows
from ml.flows.capture.payloads.protocols import patterns
from ml.flows.capture.payloads.python_parsers import PythonParsers
from ml.flows.capture.payloads.rows import event_rows
from ml.flows.capture.payloads.segments import SEGMENT
from ml.flows.capture.payloads.selection import Segments, Selector
from ml.flows.capture.payloads.state import FLUSH, MAX_HELD_BYTES, MAX_READERS, MAX_WAITING, NOTHING, STATE
from ml.flows.capture.records import SECOND
from ml.runtime.callbacks import Callback

ANSWER_WAIT = 120 * SECOND
"""How long a request's event waits for its answer, unless the caller is in more of a hurry."""
_NOTHING_NEW = Segments(np.zeros(0, SEGMENT), np.zeros(0, MESSAGE), memoryview(b""), 0, 0)


class EventExtractor:
    """Reads what `selector` selects. One thread may select while another reads.

    Every limit and deadline follows the packets' own times and order, so the batches' sizes change no result.
    """

    def __init__(self, answer_wait: int = ANSWER_WAIT) -> None:
        self.counts: Counter[str] = Counter()
        """The events that were taken, by kind."""
        self._states = np.zeros(1, STATE)
        state = self._state = self._states[0]
        for name, table in patterns().items():
            state[name] = table
        self.selector, self._heap = Selector(state["wanted"]), Heap(state)
        self._python = PythonParsers(state, self._heap, answer_wait)
        self._flushed: list[KernelRows] = []
        self._callback = Callback(partial(_answer, self._python, state["output"], self._flushed), 7)
        state["callback"], state["answer_wait"] = self._callback.address, answer_wait
        state["most_readers"], state["most_held_bytes"] = MAX_READERS, MAX_HELD_BYTES
        # Messages from TCP are read after a batch's datagrams, and each reader needs its clock to run forward.
        self._udp_dns, self._tcp_dns = DnsReader(answer_wait, MAX_WAITING), DnsReader(answer_wait, MAX_WAITING // 16)

    @property
    def ready(self) -> int:
        """How many events `take` would return."""
        in_kernel = int(self._state["output"]["count"]) + sum(map(len, self._flushed))
        return in_kernel + len(self._python.events) + self._udp_dns.ready + self._tcp_dns.ready

    def read(self, segments: Segments) -> None:
        self._read(segments, segments.clock)
        self.selector.mark_read(segments)

    def advance(self, clock: int) -> None:
        """Report the requests that have waited too long by this clock, and the flows that nothing recognised."""
        self._read(_NOTHING_NEW, clock)

    def finish(self) -> None:
        """End every flow."""
        self._state["most_readers"] = 0
        self.advance(NOTHING)
        self._state["most_readers"] = MAX_READERS

    def take(self) -> pa.Table:
        """The events found since the last call, in no particular order."""
        return self.set_aside()()

    def set_aside(self) -> Callable[[], pa.Table]:
        """The first half of `take`. Another thread may call the second, which this returns."""
        output = self._state["output"]
        found = [*self._flushed, KernelRows(output)] if output["count"] else self._flushed.copy()
        self._flushed.clear()
        events, self._python.events, output["count"] = self._python.events, [], 0
        return partial(self._table, [*self._udp_dns.take(), *self._tcp_dns.take()], found, events)

    def _table(self, dns: list[pa.Table], found: list[KernelRows], events: list[Event]) -> pa.Table:
        kinds = defaultdict(list)
        for event in events:
            kinds[event["kind"]].append(event)
        # Each kind is converted by itself, because it fills few of the columns.
        table = pa.concat_tables([no_events(), *dns, *map(event_rows, kinds.values()), *map(KernelRows.table, found)])
        self.counts.update(
            dict(zip(*(each.to_pylist() for each in table["kind"].value_counts().flatten()), strict=True))
        )
        return table

    def _read(self, segments: Segments, clock: int) -> None:
        python, index, payloads = self._python, 0, np.frombuffer(segments.payloads, np.uint8)
        self._state["has_failed"] = False
        while (index := read_segments(self._states, self._heap.data, segments.rows, payloads, index, clock)) >= 0:
            self._callback.raise_error()
            self._heap.collect()
        self._callback.raise_error()
        python.advance(clock)
        self._udp_dns.read(segments.dns, segments.payloads, clock)
        self._tcp_dns.read(np.array(python.dns_messages, MESSAGE), bytes(python.dns_payloads), clock)
        python.dns_messages, python.dns_payloads = [], bytearray()


def _answer(python: PythonParsers, output: np.void, flushed: list[KernelRows], task: int, *given: int) -> int:
    if task != FLUSH:
        return python.answer(task, *given)
    flushed.append(KernelRows(output))
    return 0
