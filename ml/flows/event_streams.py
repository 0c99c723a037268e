"""Streams of flows whose events go to a file or come from one, and a stream whose start is looked at beforehand."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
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
    """A stream's flows. Once they have ended, `write` stores all its events."""

    def __enter__(self) -> Self:
        self._file = TemporaryFile()
        self._sorter = EventSorter(self._file)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[pa.Table]:
        for at, batch in enumerate(self._stream):
            self._keep_events()
            # An empty batch only makes way for events, but the first may be all that gives the columns.
            if len(batch) or not at:
                yield batch

    def _keep_events(self) -> None:
        self._sorter.add(with_times(self._stream.take_events()))

    def write(self, path: Path) -> int:
        self._keep_events()
        return write_events((part.sorted() for part in self._sorter.until(inf)), path)


class PeekedStream(_StreamWrapper):
    """The same stream, whose first batch has been read to learn its `schema`."""

    def __init__(self, stream: EventStream) -> None:
        super().__init__(stream)
        self._batches = iter(stream)
        self._first = list(islice(self._batches, 1))
        self.schema = self._first[0].schema if self._first else pa.schema([])
        self.failed = False
        """Whether it was the reading that raised an error, and not whatever took the flows."""
        self.final_receipt = self.receipt
        """As the reading left it, without the notes that scoring adds."""

    def __iter__(self) -> Iterator[pa.Table]:
        try:
            yield from chain(self._first, self._batches)
        except Exception:
            self.failed = True
            raise
        self.final_receipt = replace(self.receipt, notes=list(self.receipt.notes))

    def take_events(self) -> pa.Table:
        return self._stream.take_events()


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
