"""Carries models from CICIDS2017 to UNSW-NB15, with few labels and with none, printing one JSON line for each.

python -m benchmarks.adaptation DATA --out FOLDER fused trees
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ml.adaptation.active_learning import propose
from ml.adaptation.adapted_model import AdaptedModel
from ml.adaptation.label_training import learn
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.adaptation.recalibration import recalibrate
from ml.adaptation.sampling import InMemoryStream, labelled_as, unlabelled
from ml.flows.readers import read_flows
from ml.flows.table import BENIGN
from ml.models.archive import SUFFIX, load_model, load_report, save_model
from ml.models.model import TrainedModel
from ml.models.train_options import TrainOptions
from ml.runtime.progress import Progress
from ml.training import train

SOURCE, SITE, TEST = "cicids2017/train.csv.gz", "unsw-nb15/train.csv", "unsw-nb15/test.zip"
ROUNDS, EACH_ROUND = 5, 100


def only(flows: pa.Table, asked: np.ndarray) -> pa.Table:
    """The flows with no labels but those that were asked for."""
    return labelled_as(flows, *(np.where(asked, flows[name].to_numpy(), None) for name in ("label", "group")))


def asked_for(model: TrainedModel, site: pa.Table, seed: int) -> np.ndarray:
    asked = np.zeros(site.num_rows, bool)
    for _ in range(ROUNDS):
        asked[propose(model, only(site, asked), asked, ProposeOptions(count=EACH_ROUND, seed=seed))] = True
    return asked


def adaptations(source: AdaptedModel, site: pa.Table, seed: int) -> Iterator[tuple[str, int, TrainedModel]]:
    """Each way to adapt, how many labels it uses in all, and its model."""

    def taught(asked: np.ndarray, **choices: Any) -> tuple[int, TrainedModel]:
        options = LearnOptions(seed=seed, **choices)
        return int(asked.sum()), learn(
            source.model, only(site, asked), SITE, options, Progress(), explained=False
        ).model

    yield "untouched", 0, source.model
    yield (
        "recalibrated",
        0,
        recalibrate(source, InMemoryStream(unlabelled(site)), SITE, RecalibrateOptions(seed=seed), Progress()).model,
    )
    proposed = asked_for(source.model, site, seed)
    yield "proposed", *taught(proposed)
    yield "proposed, core features only", *taught(proposed, features="model")
    yield "random", *taught(np.random.default_rng(seed).permutation(site.num_rows) < ROUNDS * EACH_ROUND)


def figures(model: TrainedModel, test: pa.Table) -> dict[str, float]:
    alerts, attacks = model.score(test)["alert"].to_numpy(), test["group"].to_numpy() != BENIGN
    shares = {"accuracy": alerts == attacks, "recall": alerts[attacks], "false_positive_rate": alerts[~attacks]}
    return {name: round(float(each.mean()), 4) for name, each in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds cicids2017/ and unsw-nb15/.")
    parser.add_argument("recipes", nargs="+")
    parser.add_argument(
        "--out", type=Path, required=True, help="The folder for the CICIDS2017 models, which are reused."
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=TrainOptions().epochs)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    site, test = (pa.concat_tables(read_flows([given.data / name])) for name in (SITE, TEST))
    for recipe in given.recipes:
        for seed in given.seeds:
            path = given.out / f"{recipe}-core-{seed}{SUFFIX}"
            if not path.exists():
                options = TrainOptions(recipe=recipe, features="core", seed=seed, epochs=given.epochs)
                trained = train(read_flows([given.data / SOURCE]), SOURCE, options)
                save_model(trained.model, trained.report, path)
            for way, labels, model in adaptations(AdaptedModel(load_model(path), load_report(path)), site, seed):
                line = {"recipe": recipe, "seed": seed, "way": way, "labels": labels, **figures(model, test)}
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
