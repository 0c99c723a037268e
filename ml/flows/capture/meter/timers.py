"""Flow timeouts in constant time.

Each queue has one delay and the clock never runs backward, so adding at the tail keeps a queue sorted. The queues are
circular linked lists in one array, whose first rows are their heads.
"""

import numpy as np

from ml.flows.capture.records import SECOND, layout
from ml.runtime.jit import int64, step

# CONNECTIONLESS is also used for a TCP close that was not acknowledged.
CLOSING, CONNECTIONLESS, OPENING, ESTABLISHED, FIRST_CHECKPOINT, NEXT_CHECKPOINT = range(6)
# OPENING outlasts the longest pause between SYN retries, which is about 64 s.
DELAYS = np.array([2, 60, 90, 300, 2, 15]) * SECOND
QUEUES = len(DELAYS)
NEVER = 1 << 62

_TIMER = layout(due="i8", previous="i4", next="i4")


def new_timers(count: int) -> np.ndarray:
    """Empty queues, and `count` timers numbered from `QUEUES`."""
    timers = np.zeros(QUEUES + count, _TIMER)
    timers[:QUEUES] = [(NEVER, queue, queue) for queue in range(QUEUES)]
    return timers


@step
def cancel(timers: np.ndarray, index: int) -> None:
    timer = timers[index]
    if timer.due:
        timers[timer.previous].next, timers[timer.next].previous, timer.due = timer.next, timer.previous, 0


@step
def restart(timers: np.ndarray, index: int, queue: int, now: int) -> int:
    """Move a timer to the tail of a queue, and return when it is due."""
    cancel(timers, index)
    timer, head = timers[index], timers[queue]
    timer.due, timer.previous, timer.next = now + DELAYS[queue], head.previous, queue
    timers[head.previous].next = index
    head.previous = index
    return timer.due


@step
def soonest(timers: np.ndarray) -> int:
    """The queue with the next deadline."""
    best = 0
    for queue in range(1, QUEUES):
        if timers[timers[queue].next].due < timers[timers[best].next].due:
            best = queue
    return best


@step
def least_recent(timers: np.ndarray) -> int:
    """The expiry timer that was restarted longest ago. One must be running."""
    best, oldest = 0, NEVER
    for queue in range(FIRST_CHECKPOINT):
        index = int64(timers[queue].next)
        if timers[index].due - DELAYS[queue] < oldest:
            best, oldest = index, timers[index].due - DELAYS[queue]
    return best
