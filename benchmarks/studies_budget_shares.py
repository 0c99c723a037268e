"""How the division of hybrid's false-alarm budget decides what it makes of the paper's three withheld classes.

python benchmarks/studies_budget_shares.py cicids2017/train.csv.gz cicids2017/test.csv.gz

The detectors are fitted once, and each line only sets their thresholds again, on benign validation flows.
"""

import argparse
from pathlib import Path

import numpy as np

from ml.evaluation.calibration import Calibration
from ml.flows.readers import read_flows
from ml.options import TrainOptions
from ml.preparation.examples import gather
from ml.preparation.splits import split_examples
from ml.progress import Progress
from ml.training import assess_examples, fit_model

WITHHELD = ["DoS Slowhttptest", "Heartbleed", "Infiltration"]
DETECTORS = ["cnn-gru", "autoencoder", "trees"]
SHARES = [(0.85, 0.15, 0), (0.5, 0.5, 0), (0.25, 0.75, 0), (0.15, 0.85, 0), (0.46, 0.08, 0.46), (0, 0.15, 0.85)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    arguments = parser.parse_args()
    examples, other = (gather(read_flows([path]), "native", Progress()) for path in (arguments.train, arguments.test))
    options = TrainOptions(recipe="hybrid", detectors=DETECTORS, withhold=WITHHELD)
    split = split_examples(examples, options)
    model = fit_model(examples, split, arguments.train.name, options, Progress())
    parts = {
        "validation": (examples, split.validation),
        "test part": (examples, split.test),
        arguments.test.name: (other, np.arange(len(other.targets))),
    }
    scored = {
        name: (assess_examples(model, source, rows).raw, np.array(source.classes)[source.targets[rows]])
        for name, (source, rows) in parts.items()
    }
    for budget in (0.01, 0.04):
        for shares in SHARES:
            used = np.flatnonzero(shares)
            thresholds = Calibration(model.calibration.benign[:, used], [shares[at] for at in used], budget).thresholds
            print(f"budget {budget}, shares {dict(zip(DETECTORS, shares, strict=True))}")
            for name, (raw, classes) in scored.items():
                alerts = (raw[:, used] > thresholds).any(axis=1)
                groups = {kind: classes == kind for kind in ["benign", *WITHHELD]}
                groups |= {"withheld": np.isin(classes, WITHHELD), "known": ~np.isin(classes, list(groups))}
                counts = (f"{kind} {alerts[rows].sum()}/{rows.sum()}" for kind, rows in groups.items() if rows.any())
                print(f"  {name}: {', '.join(counts)}")


if __name__ == "__main__":
    main()
