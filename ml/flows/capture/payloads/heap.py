"""The bytes that readers hold. They are only ever added at the top, and those still in use are moved now and then.

Bytes never change once written, so a part of a span needs no copy. Nothing is written without `has_room`.
"""

from typing import Any

import numpy as np

from ml.flows.capture.payloads.state import spans_in_use
from ml.runtime.byte_spans import bounds, copy, size_of, span
from ml.runtime.jit import Record, kernel, step, subroutine

SHARE = 16 << 20
"""The most that reading one segment may add. A flow that needs more is read no further."""
LEAST_FREE = 2 << 20


class Heap:
    def __init__(self, state: np.void) -> None:
        self._state = state
        self.data = self._spare = np.zeros(0, np.uint8)
        self.collect()

    def collect(self) -> None:
        """Move what is in use to the start of the other buffer."""
        tables: list[Any] = spans_in_use(self._state)
        collect_at = 2 * sum(int(np.sum(size_of(table))) for table in tables) + LEAST_FREE
        if not collect_at + SHARE <= len(self._spare) <= 4 * (collect_at + SHARE):
            self._spare = np.empty(2 * collect_at + SHARE, np.uint8)
        top = 1  # An empty span at 0 would be no span.
        for table in tables:
            spans = table.ravel().copy()
            top = _move(self.data, spans, self._spare, top)
            table[:] = spans.reshape(table.shape)
        self.data, self._spare = self._spare, self.data
        self._state["top"], self._state["collect_at"] = top, collect_at


@kernel
def _move(source: np.ndarray, spans: np.ndarray, target: np.ndarray, top: int) -> int:
    for place in range(len(spans)):
        if spans[place]:
            start, top = top, copy(source, spans[place], target, top)
            spans[place] = span(start, top)
    return top


@step
def has_room(state: Record, size: int) -> bool:
    state.is_exhausted |= state.top + size > state.limit
    return not state.is_exhausted


@step
def added(state: Record, heap: np.ndarray, source: np.ndarray, stretch: int) -> int:
    """A copy of these bytes in the heap."""
    if not has_room(state, size_of(stretch)):
        return 0
    start, state.top = state.top, copy(source, stretch, heap, state.top)
    return span(start, state.top)


@subroutine
def joined(state: Record, heap: np.ndarray, first: int, second: int) -> int:
    if not (size_of(first) and size_of(second)):
        return first if size_of(first) else second
    if bounds(first)[1] != bounds(second)[0]:
        first = first if bounds(first)[1] == state.top else added(state, heap, heap, first)
        second = added(state, heap, heap, second)
    return 0 if state.is_exhausted else span(bounds(first)[0], bounds(second)[1])
