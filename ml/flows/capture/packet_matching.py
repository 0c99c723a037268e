"""Finds the packets that belong to some flows."""

import numpy as np
import pyarrow as pa

from ml.flows.capture.meter.identity_columns import WITH_PORTS
from ml.flows.capture.records import SECOND
from ml.flows.hash_keys import key_of
from ml.flows.packed_addresses import pack_all


class FlowSet:
    """Some of the meter's flows. A packet is known by its protocol, both its ends, and its time."""

    COLUMNS = ("time", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")

    def __init__(self, flows: pa.Table) -> None:
        ends = [(*_halves(flows[f"{end}_ip"]), flows[f"{end}_port"].fill_null(0).to_numpy()) for end in ("src", "dst")]
        keys = _flow_key(flows["protocol"].to_numpy(), *ends)
        first = flows["time"].cast(pa.int64()).to_numpy()
        last = first + np.rint(flows["duration"].to_numpy() * SECOND).astype(np.int64)
        self._starts, self._identities = np.sort(first), np.sort(key_of(keys, first))
        order = np.lexsort((first, keys))
        self._keys, self._last = keys[order], last[order]
        self._ranks = self._rank(self._keys, first[order])

    def metered(self, packets: np.ndarray) -> np.ndarray:
        """The positions of these flows' packets, among packets to which the meter has given a `flow_start`."""
        index = np.flatnonzero(_occur(packets["flow_start"], self._starts))
        identities = key_of(_packet_keys(packets["key"].take(index)), packets["flow_start"][index])
        return index[_occur(identities, self._identities)]

    def among(self, packets: np.ndarray) -> np.ndarray:
        """The same for packets that have only a `key` and a `time`. Each must fall within the span of its flow."""
        if not len(self._keys):
            return np.empty(0, np.int64)
        index = np.flatnonzero((packets["time"] >= self._starts[0]) & (packets["time"] <= self._last.max()))
        keys, times = _packet_keys(packets["key"].take(index)), packets["time"][index]
        known = _occur(keys, self._keys)
        index, keys, times = index[known], keys[known], times[known]
        # Ports are used again, so several flows may share a key. The packet's is the last to begin before it.
        flow = np.searchsorted(self._ranks, self._rank(keys, times), side="right") - 1
        return index[(flow >= 0) & (self._keys[flow] == keys) & (times <= self._last[flow])]

    def _rank(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """One number that sorts by key, and then by time."""
        later = np.searchsorted(self._starts, times, side="right")
        return np.searchsorted(self._keys, keys) * (len(self._starts) + 1) + later


def _occur(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, values, side="right") > np.searchsorted(ordered, values)


def _halves(addresses: pa.ChunkedArray) -> np.ndarray:
    distinct = addresses.cast(pa.string()).combine_chunks().dictionary_encode()
    halves = np.frombuffer(pack_all(distinct.dictionary.to_pylist()), ">i8").reshape(-1, 2)
    return halves[distinct.indices.to_numpy()].T


def _packet_keys(keys: np.ndarray) -> np.ndarray:
    # The flow table has IPv4 addresses packed as IPv6 maps them, and has no ports for a protocol such as ARP.
    mapped, has_ports = (keys["version"] == 4) * (0xFFFF << 32), np.isin(keys["protocol"], WITH_PORTS)
    ends = [
        (keys[f"{end}_high"], keys[f"{end}_low"] | mapped, keys[f"{end}_port"] * has_ports) for end in ("src", "dst")
    ]
    return _flow_key(keys["protocol"], *ends)


def _flow_key(protocol: np.ndarray, *ends: tuple[np.ndarray, ...]) -> np.ndarray:
    """The two endpoints' hashes are added, so that both directions get the same key."""
    return key_of(protocol, key_of(*ends[0]) + key_of(*ends[1]))
