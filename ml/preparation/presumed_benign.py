"""Presumes unlabelled flows benign, so that normal traffic can be learnt without labels."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.receipt import FlowStream
from ml.flows.table import BENIGN
from ml.pipeline.files import Scoring
from ml.runtime.progress import Progress


class PresumedBenignStream:
    """A stream with every flow labelled benign, except those that a label or a behaviour calls an attack."""

    def __init__(self, stream: FlowStream, progress: Progress) -> None:
        self._stream, self._progress = stream, progress
        self.receipt = stream.receipt

    @property
    def fraction_read(self) -> float:
        return self._stream.fraction_read

    def __iter__(self) -> Iterator[pa.Table]:
        kept = dropped = 0
        scoring = Scoring(self._stream, optional=True)
        for batch in scoring:
            self.receipt.home_networks = list(map(str, scoring.addresses.home))
            suspect = batch["alert"]
            if "group" in batch.column_names:
                suspect = pc.or_(suspect, pc.not_equal(batch["group"], BENIGN).fill_null(False))
                batch = batch.drop_columns(["label", "group"])
            benign = pc.if_else(suspect, pa.scalar(None, pa.string()), BENIGN)
            kept, dropped = kept + len(benign) - benign.null_count, dropped + benign.null_count
            yield batch.append_column("label", benign).append_column("group", benign)
        if not kept:
            raise InputError("No ordinary flow is left to learn from; give flows of a network's everyday traffic.")
        if dropped:
            self._progress.log(f"Left out {dropped:,} flows that are labelled as attacks or that behave like them.")
