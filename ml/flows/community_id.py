"""Community IDs for flows whose sensor logged none, so that an ID from any other tool finds them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.packed_addresses import IPV4_PREFIX, pack_all
from ml.flows.records import numbers
from ml.flows.table import TCP, UDP

_NEEDED = {"src_ip", "src_port", "dst_ip", "dst_port", "protocol"}


def with_community_ids(batch: pa.Table) -> pa.Table:
    """Add the column to a batch that lacks it, for TCP and UDP. Sensors do not agree on how to log ICMP's types."""
    if "community_id" in batch.column_names or not set(batch.column_names) >= _NEEDED:
        return batch
    from ml.flows.capture.meter.identity_columns import community_ids
    from ml.flows.capture.records import KEY

    keys, protocols = np.zeros(batch.num_rows, KEY), numbers(batch, "protocol", 0, "i8")
    known, is_ipv4 = np.isin(protocols, (TCP, UDP)), []
    for side in ("src", "dst"):
        distinct = pc.dictionary_encode(batch[f"{side}_ip"].fill_null("").combine_chunks())
        halves = np.frombuffer(pack_all(distinct.dictionary.to_pylist()), ">i8").reshape(-1, 2)
        high, low = halves[distinct.indices.to_numpy()].T
        ports = numbers(batch, f"{side}_port", -1, "i8")
        keys[f"{side}_high"], keys[f"{side}_low"], keys[f"{side}_port"] = high, low, ports
        known &= (ports >= 0) & ((high != 0) | (low != 0))
        is_ipv4.append((high == 0) & (low >> 32 == int.from_bytes(IPV4_PREFIX)))
    keys["version"] = np.where(is_ipv4[0], 4, 6)
    keys["protocol"] = np.where(known & (is_ipv4[0] == is_ipv4[1]), protocols, 0)
    return batch.append_column("community_id", community_ids(keys))
