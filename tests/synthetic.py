"""Generated flows in the layout of the published CICIDS2017 files."""

import numpy as np
import pandas as pd

from ml.flows.dialects import cicids2017
from ml.flows.table import plain_name

CLASSES = {"BENIGN": 0.64, "DoS Hulk": 0.14, "PortScan": 0.12, "SSH-Patator": 0.10}


def cicids_frame(flows, seed=0):
    """Flows whose classes differ in port, duration, packets and sizes. The other columns are noise."""
    random = np.random.default_rng(seed)
    labels = random.choice(list(CLASSES), flows, p=list(CLASSES.values()))
    kind = pd.Index(CLASSES).get_indexer(labels)

    def around(*medians, spread=0.3):
        return np.ceil(np.array(medians)[kind] * random.lognormal(0, spread, flows))

    frame = pd.DataFrame({plain_name(name): random.integers(0, 50, flows) for name in cicids2017.COLUMNS}, dtype=float)
    for name in frame.columns:
        if "Flag" in name:
            frame[name] = random.integers(0, 2, flows) * ("Bwd" not in name)
        elif "Bulk" in name:
            frame[name] = 0
    ports = [random.choice([53, 80, 443], flows), 80, random.integers(1, 10_000, flows), 22]
    frame["Destination Port"] = np.choose(kind, ports)
    frame["Flow Duration"] = duration = around(2e5, 8e7, 50, 1e7, spread=0.2).clip(max=119e6)
    for side, total, packets, size in (
        ("Fwd", "Total Fwd Packets", around(4, 8, 1, 22), around(150, 50, 2, 90)),
        ("Bwd", "Total Backward Packets", around(4, 6, 1, 33), around(500, 1900, 6, 80)),
    ):
        frame[total] = frame[f"Subflow {side} Packets"] = packets
        frame[f"Total Length of {side} Packets"] = frame[f"Subflow {side} Bytes"] = packets * size
        frame[f"{side} Packet Length Mean"] = frame[f"Avg {side} Segment Size"] = size
        frame[f"{side} Packets/s"] = packets / duration * 1e6
    frame["Flow Packets/s"] = frame["Fwd Packets/s"] + frame["Bwd Packets/s"]
    frame["Flow Bytes/s"] = (frame["Subflow Fwd Bytes"] + frame["Subflow Bwd Bytes"]) / duration * 1e6
    frame.insert(55, "Fwd Header Length.1", frame["Fwd Header Length"])
    return frame.assign(Label=labels)


def write_cicids(path, flows, seed=0):
    """Write a CSV, compressed if its name says so, and return its path."""
    cicids_frame(flows, seed).to_csv(path, index=False)
    return path
