"""What every form gives a reader."""

from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from ml.flows.readers.ledger import Ledger
from ml.flows.readers.numbers import Decimal
from ml.flows.readers.records import Request


class Form(Protocol):
    """One table, under its own column names."""

    name: str
    required: bool
    """Whether it is an error, and not just a note, if no reader knows it."""
    sample: pa.Table
    """The first records, with every column."""
    decimal: Decimal
    sparse: bool
    """Whether records leave out the fields that are unset."""

    def batches(self, request: Request, ledger: Ledger) -> Iterator[pa.Table]:
        """All records from the first, with the requested columns. Any of them may come as text."""
        ...
