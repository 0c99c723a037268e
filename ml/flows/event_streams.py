"""Streams of flows whose events go to a file, or come from one."""

from collections.abc import Iterator
from math import inf
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import pyarrow as pa

from ml.events.sorting import EventSorter
from ml.events.storage import read_events, with_times, write_events
from ml.events.table import no_events
from ml.flows.receipt import EventStream


class _StreamWrapper:
    def __init__(self, stream: EventStream) -> None:
        self._stream, self.receipt = stream, stream.receipt

    @property
    def fraction_read(self) -> float:
        return self._stream.fraction_read


class EventRecorder(_StreamWrapper):
    """The same stream. Once it has ended, `write` stores all its events."""

    def __enter__(self) -> Self:
        self._file = TemporaryFile()
        self._sorter = EventSorter(self._file)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._stream)

    def take_events(self) -> pa.Table:
        if len(events := self._stream.take_events()):
            self._sorter.add(with_times(events))
        return events

    def write(self, path: Path) -> int:
        self.take_events()
        return write_events(self._sorter.until(inf), path)


class WithStoredEvents(_StreamWrapper):
    """A stream's flows, and then the events of a file, with empty batches."""

    def __init__(self, stream: EventStream, path: Path) -> None:
        super().__init__(stream)
        self._path, self._events = path, no_events()

    def __iter__(self) -> Iterator[pa.Table]:
        batch = pa.table({})
        for batch in self._stream:
            yield batch
        for events in read_events(self._path):
            self._events = events
            yield batch.slice(0, 0)

    def take_events(self) -> pa.Table:
        events, self._events = self._events, no_events()
        return events
