"""What host context adds to `fused`, on labelled flows with hosts, split by time.

Figures are means over three seeds, on the latest quarter of the flows, and count the behaviours' alerts too.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.results.markdown import Rows, percent
from benchmarks.results.run import CIC_CORRECTED, UNSW_ORDERED, Run
from ml.flows.readers import read_flows
from ml.flows.storage import write_table
from ml.models.train_options import TrainOptions
from ml.pipeline.files import Scoring
from ml.preparation.examples import Examples, read_labelled
from ml.preparation.splits import Split, split_examples
from ml.runtime.progress import Progress
from ml.training import assess_examples, fit_model

SOURCES = {"CICIDS2017, corrected": (CIC_CORRECTED,), "UNSW-NB15, consecutive": UNSW_ORDERED}
SEEDS = 3
SAMPLED = 4
"""Labelled sets are often a sample of the traffic. Two cases learn from one flow in this many."""


def sampled(paths: list[Path], features: str, kept: np.ndarray) -> pa.Table:
    """Each flow's inputs as if only the `kept` flows had been recorded. The others take a neighbour's, unused."""
    with TemporaryDirectory() as folder:
        write_table([pa.concat_tables(read_flows(paths)).filter(kept)], path := Path(folder, "sample.parquet"))
        return read_labelled(read_flows([path]), features, Progress()).inputs.take(np.maximum(kept.cumsum() - 1, 0))


def rates(learnt: Examples, tested: Examples, split: Split, options: TrainOptions, claimed: np.ndarray) -> list[float]:
    attacks, found = tested.targets[split.test] > 0, []
    for seed in range(SEEDS):
        model = fit_model(learnt, split, "flows", options.model_copy(update={"seed": seed}), Progress())
        alerts = assess_examples(model, tested, split.test).decisions()["alert"].to_numpy() | claimed[split.test]
        found.append([alerts[attacks].mean(), alerts[~attacks].mean()])
    return np.mean(found, axis=0).round(4).tolist()


def with_context(run: Run, source: str, features: str) -> list[list[float]]:
    paths = run.paths(*SOURCES[source])
    options = TrainOptions(split_by="time", split="60/15/25", without=["dense"])
    plain, whole = (read_labelled(read_flows(paths), features + more, Progress()) for more in ("", "+context"))
    claimed = pa.concat_tables(Scoring(paths))["alert"].to_numpy()[plain.rows]
    split = split_examples(plain, options)
    kept = np.random.default_rng(0).integers(SAMPLED, size=len(plain.rows)) == 0
    thin = replace(whole, inputs=sampled(paths, f"{features}+context", kept))
    few = Split(*(rows[kept[rows]] for rows in (split.train, split.validation)), split.test)
    cases = [(plain, plain, split), (whole, whole, split), (plain, plain, few), (thin, whole, few)]
    return [rates(*case, options, claimed) for case in cases]


def table(run: Run) -> Rows:
    yield ["Flows", "Features", "Alone", "With context", "Learnt from one flow in four", "The same with context"]
    for source, features in product(SOURCES, ("native", "core")):
        cases = run.step(with_context, source, features)
        yield [source, f"`{features}`", *(", ".join(map(percent, shares)) for shares in cases)]
