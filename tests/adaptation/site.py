"""Generated flows of a lab that models are trained in, and of a site that differs from it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from ml.flows.labels import group_of
from tests.behaviours import traffic

# Each kind's label, then its typical duration, bytes sent and bytes received.
KINDS = {
    "web": ("benign", 0.5, 500, 5_000),
    "backup": ("benign", 300, 400_000, 60),
    "video": ("benign", 20, 900, 900_000),
    "theft": ("data theft", 8, 300_000, 2_000),
    "faint": ("faint attack", 2, 1_500, 5_000),
    "shell": ("backdoor", 900, 60, 60),
}
LAB = {"web": 9000, "theft": 300, "faint": 300}
DAY = 86_400


def flows(seed=0, *, days=1.0, ago=0.0, **counts):
    """Labelled flows in time order, over the `days` that ended some days `ago`. Each odd kind has one pair of hosts."""
    random = np.random.default_rng(seed)
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = (midnight - timedelta(days=days + ago)).timestamp() - traffic.T0
    tables = []
    for kind, count in counts.items():
        label, *typical = KINDS[kind]
        duration, sent, received = (each * random.lognormal(0, 0.35, count) for each in typical)
        number, usual = list(KINDS).index(kind), kind in ("web", "video")
        at = random.uniform(0, days * DAY if usual else 3_000, count) + (0 if usual else 5_000 * number)
        clients, servers = (random.integers(1, most, count) if usual else np.full(count, number) for most in (60, 250))
        table = traffic.flows(
            start + at,
            traffic.hosts("10.0.0" if usual else "10.0.1", clients),
            traffic.hosts("198.51.100" if usual else "10.0.2", servers),
            443 if usual else 7_000 + number,
            duration=duration,
            src_bytes=sent.astype(int),
            dst_bytes=received.astype(int),
            src_packets=4 + sent.astype(int) // 1_400,
            dst_packets=4 + received.astype(int) // 1_400,
            label=label,
        )
        table = table.append_column("group", pa.repeat(group_of(label), count))
        tables.append(table.append_column("flowglass:noise", pa.array(random.random(count))))
    return traffic.together(*tables)


def flagged(model, table):
    return model.score(table)["alert"].to_numpy().mean()
