"""A baseline of each host's usual services, peers and volumes, which gives features for its later flows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ml.errors import InputError
from ml.flows.table import Column

MAX_COUNT = 10
"""Counts are capped here: what matters is whether a host does something regularly, not how often."""
BASELINE_COLUMNS = {
    name: Column(name, pa.float64(), unit, meaning)
    for name, unit, meaning in (
        ("host_service_flows", "flows", f"Flows from this client to this service in the baseline, up to {MAX_COUNT}"),
        ("host_peer_flows", "flows", f"Flows from this client to this server in the baseline, up to {MAX_COUNT}"),
        ("host_volume", "times", "Payload, against this client's usual payload on this service"),
    )
}
NEEDED = ("src_ip", "dst_ip", "dst_port", "protocol", "src_bytes", "dst_bytes")
OBSERVATION = np.dtype([("service", "u8"), ("peer", "u8"), ("volume", "f8")])
_ENTRY = np.dtype([("key", "u8"), ("flows", "i8"), ("volume", "f8")])


def host_observations(batch: pa.Table) -> np.ndarray:
    """Each flow's hashed service and peer, both tied to its client, and the log of its payload."""
    if missing := [name for name in NEEDED if name not in batch.column_names]:
        raise InputError(
            f"This baseline knows each host's habits, but these flows have no {missing[0]}; score flows that have it."
        )
    flows = pd.DataFrame({name: batch[name].cast(pa.string()).fill_null("").to_numpy() for name in NEEDED[:4]})
    found = np.empty(batch.num_rows, OBSERVATION)
    found["service"] = pd.util.hash_pandas_object(flows[["src_ip", "protocol", "dst_port"]], index=False)
    found["peer"] = pd.util.hash_pandas_object(flows[["src_ip", "dst_ip"]], index=False)
    payload = sum(batch[name].fill_null(0).to_numpy().astype(np.float64) for name in NEEDED[4:])
    found["volume"] = np.log1p(np.maximum(payload, 0))
    return found


@dataclass
class HostBaseline:
    table: np.ndarray
    """Services and peers by sorted key, each with its count of flows and their summed log payload."""

    @classmethod
    def of(cls, seen: np.ndarray) -> Self:
        keys, places = np.unique(np.concatenate([seen["service"], seen["peer"]]), return_inverse=True)
        table = np.empty(len(keys), _ENTRY)
        table["key"], table["flows"] = keys, np.bincount(places)
        table["volume"] = np.bincount(places, np.tile(seen["volume"], 2))
        return cls(table)

    def added_to(self, batch: pa.Table, seen: np.ndarray, own: np.ndarray | int = 0) -> pa.Table:
        """Add `BASELINE_COLUMNS`. `own` is 1 for a flow that is in the baseline, so that it does not count itself."""
        service, peer = self._find(seen["service"]), self._find(seen["peer"])
        others = service["flows"] - own
        usual = (service["volume"] - own * seen["volume"]) / np.where(others > 0, others, np.nan)
        columns = (
            np.minimum(others, MAX_COUNT),
            np.minimum(peer["flows"] - own, MAX_COUNT),
            np.exp(seen["volume"] - usual),
        )
        for name, values in zip(BASELINE_COLUMNS, columns, strict=True):
            batch = batch.append_column(name, pa.array(values.astype(np.float64), from_pandas=True))
        return batch

    def _find(self, keys: np.ndarray) -> np.ndarray:
        found = self.table[np.searchsorted(self.table["key"], keys) % len(self.table)]
        found[found["key"] != keys] = 0
        return found
