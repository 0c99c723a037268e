"""`site-baseline` on an infected device, with some of the infection's flows among those that it learns from."""

import numpy as np

from benchmarks.results.markdown import Rows, mean_and_range
from benchmarks.results.run import Run
from ml.flows.readers import read_flows
from ml.flows.storage import write_table
from ml.flows.table import BENIGN
from ml.models.train_options import TrainOptions
from ml.training import train

IOT23 = "logs/zeek-iot23-34-1.conn.log.labeled"
SEEDS = 5
MIXED_IN = {"None": (0, ""), "5 of any kind": (5, ""), "20 of any kind": (20, ""), "20 calls home": (20, "C&C")}
"""How many attack flows are learnt, and a part of their label."""


def flagged(run: Run, mixed_in: str, seed: int) -> list[float]:
    """Learn the earlier half of a capture's benign flows, and a few attack flows, without labels. Score the rest."""
    flows = run.flows(IOT23).sort_by("time")
    benign = flows["group"].to_numpy() == BENIGN
    earlier, later = np.array_split(np.flatnonzero(benign), [benign.sum() // 2])
    count, kind = MIXED_IN[mixed_in]
    attacks = np.flatnonzero(~benign & flows["label"].to_pandas().str.contains(kind))
    learnt = np.union1d(earlier, np.random.default_rng(seed).choice(attacks, count, replace=False))
    write_table([flows.take(learnt).drop_columns(["label", "group"])], path := run.path("learnt", suffix=".parquet"))
    model = train(read_flows([path]), path.name, TrainOptions(recipe="site-baseline", seed=seed)).model
    alerts = model.score(flows)["alert"].to_numpy()
    services = flows.select(["protocol", "dst_port"]).to_pandas().groupby(["protocol", "dst_port"], dropna=False)
    numbers = services.ngroup().to_numpy()
    usual = later[np.isin(numbers[later], numbers[earlier])]
    return [alerts[rows].mean() for rows in (~benign, usual, later)]


def table(run: Run) -> Rows:
    yield ["Attack flows learnt", "Attacks flagged", "Later benign flows on a known service", "All later benign flows"]
    for mixed_in in MIXED_IN:
        runs = [run.step(flagged, mixed_in, seed) for seed in range(SEEDS)]
        yield [mixed_in, *(mean_and_range(shares, 2) for shares in zip(*runs, strict=True))]
