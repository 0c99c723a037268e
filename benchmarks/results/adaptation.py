"""Carries models from CICIDS2017 to other networks: untouched, and adapted with few labels or with none."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.results.markdown import Rows, mean_and_range, percent
from benchmarks.results.recipes import trained_model
from benchmarks.results.run import UNSW_TEST, UNSW_TRAIN, Run
from ml.adaptation.active_learning import propose
from ml.adaptation.adapted_model import AdaptedModel
from ml.adaptation.label_training import learn
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.adaptation.recalibration import recalibrate
from ml.adaptation.sampling import InMemoryStream, labelled_as, unlabelled
from ml.flows.table import BENIGN
from ml.models.archive import SUFFIX, load_report
from ml.models.model import TrainedModel
from ml.models.scorer import file_scorer
from ml.pipeline.files import Scoring
from ml.runtime.progress import Progress

ROUNDS, EACH_ROUND = 5, 100
BENIGN_CAPTURES = "captures/benign"
RECIPES, SEEDS = ("fused", "trees"), 3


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
            source.model, only(site, asked), UNSW_TRAIN, options, Progress(), explained=False
        ).model

    yield "None", 0, source.model
    yield (
        "Recalibrated on unlabelled flows",
        0,
        recalibrate(
            source, InMemoryStream(unlabelled(site)), UNSW_TRAIN, RecalibrateOptions(seed=seed), Progress()
        ).model,
    )
    proposed = asked_for(source.model, site, seed)
    yield "Five rounds of 100 proposed labels", *taught(proposed)
    yield "The same labels, `--features model`", *taught(proposed, features="model")
    yield "Random labels", *taught(np.random.default_rng(seed).permutation(site.num_rows) < ROUNDS * EACH_ROUND)


def figures(model: TrainedModel, test: pa.Table) -> dict[str, float]:
    alerts, attacks = model.score(test)["alert"].to_numpy(), test["group"].to_numpy() != BENIGN
    shares = {"accuracy": alerts == attacks, "recall": alerts[attacks], "false_positive_rate": alerts[~attacks]}
    return {name: round(float(each.mean()), 4) for name, each in shares.items()}


def adapted(run: Run, recipe: str, seed: int) -> list[dict[str, Any]]:
    model = trained_model(run, "cic-core", recipe, seed)
    source = AdaptedModel(model, load_report(run.path("cic-core", recipe, seed, suffix=SUFFIX)))
    site, test = run.flows(UNSW_TRAIN), run.flows(UNSW_TEST)
    return [
        {"way": way, "labels": labels, **figures(model, test)} for way, labels, model in adaptations(source, site, seed)
    ]


def table(run: Run) -> Rows:
    yield ["Adaptation", "Labels", "`fused`", "Its attacks flagged", "Its benign flagged", "`trees`"]
    by_recipe = (zip(*(run.step(adapted, recipe, seed) for seed in range(SEEDS)), strict=True) for recipe in RECIPES)
    for fused, trees in zip(*by_recipe, strict=True):
        yield [
            fused[0]["way"],
            fused[0]["labels"],
            mean_and_range(each["accuracy"] for each in fused),
            *(percent(fmean(each[name] for each in fused)) for name in ("recall", "false_positive_rate")),
            mean_and_range(each["accuracy"] for each in trees),
        ]


def on_capture(run: Run, name: str) -> dict[str, Any]:
    scorer = file_scorer(trained_model(run, "cic", "fused"), run.paths(name))
    flows = sum(map(len, scoring := Scoring(run.paths(name), model=scorer, slim=True)))
    return {
        "flows": flows,
        "unfamiliar": scorer.out_of_distribution.unfamiliar,
        "titles": [incident.title for incident in scoring.incidents],
    }


def unfamiliar(run: Run) -> Rows:
    yield ["Benign capture", "Flows", "Unfamiliar", "Incidents"]
    for path in sorted((run.data / BENIGN_CAPTURES).iterdir()):
        found = run.step(on_capture, f"{BENIGN_CAPTURES}/{path.name}")
        yield [path.stem, found["flows"], percent(found["unfamiliar"], 0), "; ".join(found["titles"]) or "None"]
