"""Flows for the model tests, and the options that make training on them quick."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ml.flows.receipt import Receipt
from ml.models.train_options import TrainOptions
from ml.preparation.examples import read_labelled
from ml.runtime.progress import Progress

DECISIVE = {"table:size", "table:gap"}


@dataclass
class Stream:
    flows: pa.Table
    receipt: Receipt = field(default_factory=Receipt)
    fraction_read: float = 1.0

    def __iter__(self):
        return iter(batches(self.flows, 700))


def batches(flows, size):
    return [flows.slice(start, size) for start in range(0, flows.num_rows, size)]


def labelled(columns, labels):
    return pa.table({**columns, "label": labels, "group": np.where(labels == "benign", "benign", "other attack")})


def plain_flows(count=2000, seed=0):
    """No times or hosts. A flood has a large `size`, a scan a large `gap`, and the rare class both."""
    random = np.random.default_rng(seed)
    labels = random.choice(["benign", "flood", "scan", "rare"], count, p=[0.6, 0.2, 0.17, 0.03])
    columns = {
        "table:size": random.lognormal(3 + 4 * np.isin(labels, ["flood", "rare"]), 0.4),
        "table:gap": random.lognormal(3 + 4 * np.isin(labels, ["scan", "rare"]), 0.4),
        "table:service": random.choice(["dns", "http", "ssh"], count),
        "table:patchy": pa.array(random.lognormal(2, 1, count), mask=random.random(count) < 0.1),
        "table:noise": random.lognormal(2, 1, count),
        "table:constant": np.ones(count),
    }
    return labelled(columns, labels)


def timed_flows(count=2000, seed=0):
    """Flows of five hosts, where only a host's previous flow tells a follow-up from a benign flow."""
    random = np.random.default_rng(seed)
    hosts = random.integers(5, size=count)
    labels = random.choice(["benign", "flood"], count, p=[0.75, 0.25]).astype("U9")
    for host in range(5):
        rows = np.flatnonzero(hosts == host)
        labels[rows[1:][(labels[rows[:-1]] == "flood") & (labels[rows[1:]] == "benign")]] = "follow-up"
    columns = {
        "time": pa.array(1_700_000_000_000_000 + np.arange(count) * 1_000_000, pa.timestamp("us", "UTC")),
        "src_ip": [f"10.0.0.{host}" for host in hosts],
        "src_port": pa.array(random.integers(1024, 65535, count), pa.int32()),
        "table:size": random.lognormal(3 + 4 * (labels == "flood"), 0.4),
        "table:noise": random.lognormal(2, 1, count),
    }
    return labelled(columns, labels)


def examples_of(flows, **settings):
    return read_labelled(Stream(flows), "native", Progress(), **settings)


def quick(recipe, **choices):
    return TrainOptions(**{"recipe": recipe, "epochs": 4, "selector": "none", "balancer": "none", **choices})


WINDOWED = quick("sequence", split_by="time", balancer="smote", epochs=8)
