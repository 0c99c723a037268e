"""Host context as model features, computed in the same way for training, files and live traffic."""

from collections.abc import Callable, Collection, Iterable

import pyarrow as pa

from ml.errors import InputError
from ml.flows.addresses import AddressCodec
from ml.flows.external_sort import EndTimeSorter, RowSorter
from ml.flows.host_context import CONTEXT, COUNTS, LATENESS, HostContext, with_context
from ml.flows.records import has_hosts_and_time, to_records
from ml.flows.table import HOST_AND_TIME


def require_hosts(columns: Collection[str]) -> None:
    if missing := [name for name in HOST_AND_TIME if name not in columns]:
        raise InputError(
            f"Host context needs times and addresses, and these flows have no {missing[0]}; "
            "use flows that have it, or features without context."
        )


class ContextFeatures:
    """Adds host context to the batches of one file or one sensor, in order.

    If `whole` is given, it is read first and the context is exact in any order of flows. Otherwise it is counted as on
    a sensor.
    """

    def __init__(self, whole: Callable[[], Iterable[pa.Table]] | None = None) -> None:
        self._whole, self._book, self._recent = whole, AddressCodec(()), HostContext(LATENESS)
        self._counts: RowSorter | None = None
        self._rows = 0

    def added_to(self, batch: pa.Table) -> pa.Table:
        """Stored flows keep the context that they were scored with, so that any sample of them can be read again."""
        if CONTEXT.keys() <= set(batch.column_names):
            return batch
        require_hosts(batch.column_names)
        first, self._rows = self._rows, self._rows + batch.num_rows
        if self._whole is None:
            records = to_records(batch, first, self._book)
            return with_context(batch, first, self._recent.add(records.compress(has_hosts_and_time(records))))
        if self._counts is None:
            self._counts = self._count(self._whole())
        return with_context(batch, first, self._counts.until(self._rows))

    def _count(self, batches: Iterable[pa.Table]) -> RowSorter:
        ordered, hosts, counts, total = EndTimeSorter(), HostContext(), RowSorter(COUNTS), 0
        for batch in batches:
            records = to_records(batch, total, self._book)
            ordered.add(records.compress(has_hosts_and_time(records)))
            total += batch.num_rows
        for records in ordered:
            counts.add(hosts.add(records))
        return counts
