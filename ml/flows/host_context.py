"""What a flow's hosts did in the minute before it ended.

A flow's context counts the flow itself and those that ended before it, within `WINDOW` seconds and `MAX_FLOWS` flows.
Files are put in order first, so their context is exact. Live, a flow is counted from when it is reported, and one
reported more than `LATENESS` seconds behind the rest has no context.
"""

import numpy as np
import pyarrow as pa

from ml.flows.hash_keys import key_of, number
from ml.flows.records import RECORD, FlowFlag, has, join
from ml.flows.table import Column
from ml.runtime.kernels import kernel

WINDOW = 60.0
LATENESS = 300.0
MAX_FLOWS = 100_000

CONTEXT = {
    name: Column(name, pa.int32(), unit, f"{meaning} in the minute up to this flow's end")
    for name, unit, meaning in (
        ("src_recent_flows", "flows", "Flows from the client"),
        ("src_recent_failures", "flows", "Flows from the client that were unanswered, refused or left half open"),
        ("src_recent_hosts", "hosts", "Servers that the client contacted"),
        ("dst_recent_flows", "flows", "Flows to this port of the server"),
        ("dst_recent_failures", "flows", "Flows to this port of the server that failed"),
        ("dst_recent_clients", "hosts", "Clients that contacted this port of the server"),
        ("pair_recent_flows", "flows", "Flows from the client to this port of the server"),
        ("pair_recent_ports", "ports", "Ports of the server that the client tried"),
    )
}
COUNTS = np.dtype([("row", "i8"), ("counts", "i4", len(CONTEXT))])


class HostContext:
    """The recent flows, from which each new flow's context is counted."""

    def __init__(self, lateness: float = 0.0) -> None:
        self._lateness = lateness
        self._recent = np.empty(0, RECORD)
        self._complete_from = -np.inf

    def add(self, records: np.ndarray, now: float | None = None) -> np.ndarray:
        """The `COUNTS` of those ended flows, with hosts and times, that are not too late.

        `now` is the time that the traffic has reached, if the records may not be in order.
        """
        if not len(records):
            return np.empty(0, COUNTS)
        flows = join([self._recent, records])
        order = np.argsort(flows["end"], kind="stable")
        flows = flows.take(order)
        ends = flows["end"].copy()
        client, service = key_of(flows["src"]), key_of(flows["dst"], flows["protocol"], flows["port"])
        keys = (client, service, key_of(client, flows["dst"]), key_of(client, service))
        clients, services, pairs, links = (number(key, 0)[0] for key in keys)
        counts = _count(ends, has(flows, FlowFlag.FAILED), clients, services, pairs, links, MAX_FLOWS)

        wanted = (order >= len(self._recent)) & (ends >= self._complete_from)
        result = np.empty(np.count_nonzero(wanted), COUNTS)
        result["row"], result["counts"] = flows["row"][wanted], counts.compress(wanted, axis=0)
        self._complete_from = (ends[-1] if now is None else now) - self._lateness
        oldest = int(np.searchsorted(ends, self._complete_from - WINDOW))
        self._recent = flows[max(oldest, len(flows) - MAX_FLOWS * (2 if self._lateness else 1)) :].copy()
        return result


def with_context(batch: pa.Table, first_row: int, found: np.ndarray) -> pa.Table:
    """A batch with the context columns, which are null for the flows that `found` lacks."""
    counts = np.zeros((len(CONTEXT), batch.num_rows), np.int32)
    counts[:, found["row"] - first_row] = found["counts"].T
    missing = counts[0] == 0
    for column, values in zip(CONTEXT.values(), counts, strict=True):
        batch = batch.append_column(column.name, pa.array(values, column.type, mask=missing))
    return batch


@kernel
def _count(
    ends: np.ndarray,
    failed: np.ndarray,
    clients: np.ndarray,
    services: np.ndarray,
    pairs: np.ndarray,
    links: np.ndarray,
    most: int,
) -> np.ndarray:
    """Slide the window over flows in end order. A link is a client with a service."""
    size = len(ends)
    result = np.empty((size, 8), np.int32)
    by_client, by_service = np.zeros((size, 3), np.int32), np.zeros((size, 3), np.int32)
    by_pair, by_link = np.zeros((size, 2), np.int32), np.zeros(size, np.int32)
    oldest = newest = 0
    while newest < size:
        leaving = ends[oldest] <= ends[newest] - WINDOW or newest - oldest >= most
        at, step = (oldest, -1) if leaving and oldest < newest else (newest, 1)
        client, service, pair, link = clients[at], services[at], pairs[at], links[at]
        by_client[client, 0] += step
        by_service[service, 0] += step
        by_client[client, 1] += step * failed[at]
        by_service[service, 1] += step * failed[at]
        by_pair[pair, 0] += step
        by_link[link] += step
        # A distinct count changes when the first of a kind enters, or the last leaves.
        if by_pair[pair, 0] == max(step, 0):
            by_client[client, 2] += step
        if by_link[link] == max(step, 0):
            by_service[service, 2] += step
            by_pair[pair, 1] += step
        if step < 0:
            oldest += 1
            continue
        for column in range(3):
            result[at, column], result[at, 3 + column] = by_client[client, column], by_service[service, column]
        result[at, 6], result[at, 7] = by_link[link], by_pair[pair, 1]
        newest += 1
    return result
