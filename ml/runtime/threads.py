"""Runs work on several cores. Threads suffice, since Arrow, ONNX Runtime and the kernels release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")

MAX_THREADS = 8
"""Each holds a batch in memory, and one reader cannot feed more."""
_NAME = "side-by-side"


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """The same items, each produced in another thread while the one before it is used."""
    made = ((item,) for item in items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, made, None)
        while found := coming.result():
            coming = pool.submit(next, made, None)
            yield found[0]


def run_in_threads(calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of some calls, in order. `calls` is iterated in the caller's thread, a few ahead of the results."""
    threads, calls = _threads(), iter(calls)
    first = list(islice(calls, 2))
    if threads == 1 or len(first) == 1:
        yield from (call() for call in chain(first, calls))
        return
    with ThreadPoolExecutor(threads, _NAME) as pool:
        waiting: deque[Future[T]] = deque(map(pool.submit, first))
        del first
        for call in calls:
            waiting.append(pool.submit(call))
            while waiting and (len(waiting) > threads or waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def run_all(calls: Sequence[Callable[[], T]]) -> list[T]:
    """The results of some calls that differ in length. Unlike `run_in_threads`, a long one holds up no other."""
    if (threads := _threads()) == 1:
        return [call() for call in calls]
    with ThreadPoolExecutor(threads, _NAME) as pool:
        return [result.result() for result in list(map(pool.submit, calls))]


def _threads() -> int:
    return 1 if threading.current_thread().name.startswith(_NAME) else min(pa.cpu_count(), MAX_THREADS)
