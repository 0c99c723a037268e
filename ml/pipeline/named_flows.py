"""Flows with the names that their events give, for what reads a site baseline's inputs without scoring them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ml.detection.model_adapter import COLUMNS
from ml.detection.settings import without_behaviours
from ml.flows.host_context import CONTEXT
from ml.flows.readers import ReadOptions, read_flows
from ml.flows.receipt import FlowStream
from ml.pipeline.files import Scoring


class NamedFlows:
    """The same stream, with the `NAME_COLUMNS` if it has events."""

    def __init__(self, stream: FlowStream) -> None:
        self._stream, self.receipt = stream, stream.receipt

    @property
    def fraction_read(self) -> float:
        return self._stream.fraction_read

    def __iter__(self) -> Iterator[pa.Table]:
        for batch in Scoring(self._stream, behaviours=without_behaviours(), optional=True):
            yield batch.drop_columns([name for name in (*CONTEXT, *COLUMNS) if name in batch.column_names])


def read_with_names(paths: Sequence[Path], read: ReadOptions, *, names: bool, pieces: bool = False) -> FlowStream:
    stream = read_flows(paths, read, pieces=pieces, events=names)
    return NamedFlows(stream) if names else stream
