"""The habits of a site baseline in model formats 1 to 3: counts of each client's flows by service and by server."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ml.flows.dialects.habit_features import MAX_COUNT, NEEDED, require_habit_inputs
from ml.preparation.host_baseline import entries_of, log_payload, with_features


@dataclass
class HostCounts:
    table: np.ndarray
    """Services and peers by sorted key, each with its count of flows and their summed log payload."""

    def added_to(self, batch: pa.Table) -> pa.Table:
        require_habit_inputs(batch.column_names)
        flows = pd.DataFrame({name: batch[name].cast(pa.string()).fill_null("").to_numpy() for name in NEEDED})
        service, peer = (
            entries_of(self.table, pd.util.hash_pandas_object(flows[columns], index=False).to_numpy())
            for columns in (["src_ip", "protocol", "dst_port"], ["src_ip", "dst_ip"])
        )
        usual = service["volume"] / np.where(service["flows"] > 0, service["flows"], np.nan)
        features = {
            "host_service_flows": np.minimum(service["flows"], MAX_COUNT),
            "host_peer_flows": np.minimum(peer["flows"], MAX_COUNT),
            "host_volume": np.exp(log_payload(batch) - usual),
        }
        return with_features(batch, features)
