"""Metrics and curves from a model's decisions on labelled flows."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn import metrics

from ml.errors import InputError
from ml.flows.labels import class_key
from ml.flows.table import BENIGN
from ml.models.evaluation_report import ClassMetrics, Curve, EvaluationReport, MetricsView, RankingMetrics
from ml.models.model import FlowScores, TrainedModel
from ml.models.scorer import ModelScorer
from ml.preparation.examples import true_families
from ml.runtime.threads import run_in_threads

ATTACK = "attack"
NO_ALERT = "no alert"
CURVE_POINTS = 300
MAX_MICRO_ROWS = 200_000


class Evaluator:
    """Collects a model's results batch by batch."""

    def __init__(self, model: TrainedModel, scorer: ModelScorer | None = None) -> None:
        self._model, self._scorer = model, scorer or model.scorer()
        self._results: list[tuple[pd.DataFrame, np.ndarray, np.ndarray]] = []
        self._seen = 0

    def scored(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Score and count the labelled flows, and yield them with their scores, and their `truth` as a family."""
        for batch, values, assessment in run_in_threads(filter(None, map(self._take_in, batches))):
            decisions = self.record(true_families(batch), values, assessment)
            batch = batch.drop_columns([name for name in decisions.column_names if name in batch.column_names])
            for name in decisions.column_names:
                batch = batch.append_column(name, decisions[name])
            yield batch

    def _take_in(self, batch: pa.Table) -> Callable[[], tuple[pa.Table, np.ndarray, FlowScores]] | None:
        if "group" not in batch.column_names:
            return None
        # Unlabelled flows are read too, since they may be in the windows of labelled ones.
        batch, labelled = self._scorer.in_context(batch), true_families(batch).is_valid().to_numpy()
        values, windows, _ = self._scorer.read(batch)
        if not labelled.all():
            batch, values, windows = batch.filter(labelled), values[labelled], windows and windows.take(labelled)
        return (lambda: (batch, values, self._model.assess(values, windows, every_family=True))) if len(batch) else None

    def record(self, families: pa.ChunkedArray, values: np.ndarray, assessment: FlowScores) -> pa.Table:
        """Count flows that are already assessed, and return their decisions beside their `truth`."""
        spelled = {class_key(name): name for name in self._model.manifest.classes}
        truth = families.to_pandas().astype("category").map(lambda name: spelled.get(class_key(name), name))
        decisions = assessment.decisions().append_column("truth", pa.array(truth.astype(str), pa.string()))
        self._results.append((decisions.to_pandas(), assessment.scores, assessment.probabilities))
        self._seen += int(self._model.was_trained_on(values).sum())
        return decisions

    def evaluation(self, rows: str) -> EvaluationReport:
        if not self._results:
            raise InputError("None of these flows has a label, so there is nothing to evaluate against; score them.")
        frames, scores, probabilities = zip(*self._results, strict=True)
        results = pd.concat(frames, ignore_index=True)
        caught = results.fillna({"pathway": NO_ALERT}).groupby(["truth", "pathway"]).size()
        return EvaluationReport(
            rows=rows,
            flows=len(results),
            seen=self._seen,
            binary=_binary(results, dict(zip(self._model.pathways, np.concatenate(scores).T, strict=True))),
            multiclass=_multiclass(results, self._model.manifest.classes, np.concatenate(probabilities)),
            pathways={name: caught[name].to_dict() for name in results["truth"].unique()},
        )


def evaluate(
    model: TrainedModel, batches: Iterable[pa.Table], rows: str, scorer: ModelScorer | None = None
) -> EvaluationReport:
    evaluator = Evaluator(model, scorer)
    for _ in evaluator.scored(batches):
        pass
    return evaluator.evaluation(rows)


def _binary(results: pd.DataFrame, pathways: dict[str, np.ndarray]) -> MetricsView:
    attacks, alerts, scores = (results["truth"] != BENIGN).to_numpy(), results["alert"].to_numpy(), results["score"]
    rankings = _, overall = _rankings([(~attacks, -scores.to_numpy()), (attacks, scores.to_numpy())])
    view = _view([BENIGN, ATTACK], attacks * 1, alerts * 1, alerts, rankings)
    benign, attack = view.classes
    view.metrics |= {
        "precision": attack.precision,
        "recall": attack.recall,
        "f1": attack.f1,
        "false_positive_rate": benign.alerted,
        "false_negative_rate": None if attack.recall is None else 1 - attack.recall,
        "roc_auc": overall.roc_auc if overall else None,
        "average_precision": overall.average_precision if overall else None,
    }
    apart = pathways if len(pathways) > 1 else {}
    alone = dict(zip(apart, _rankings((attacks, scores) for scores in apart.values()), strict=True))
    view.rankings = {name: ranking for name, ranking in {"model": overall, **alone}.items() if ranking}
    return view


def _multiclass(results: pd.DataFrame, classes: list[str], probabilities: np.ndarray) -> MetricsView:
    labels = list(dict.fromkeys([*classes, *sorted(results["truth"].unique()), *results["family"].unique()]))
    truth, predicted = (pd.Index(labels).get_indexer(results[name]) for name in ("truth", "family"))
    names_classes = probabilities.any()
    rankings = _rankings((truth == index, column) for index, column in enumerate(probabilities.T) if names_classes)
    view = _view(labels, truth, predicted, results["alert"].to_numpy(), rankings)
    ranked = [ranking for ranking in rankings if ranking]
    view.metrics |= {
        "roc_auc": _mean([ranking.roc_auc for ranking in ranked]),
        "average_precision": _mean([ranking.average_precision for ranking in ranked]),
    }
    step = len(truth) // MAX_MICRO_ROWS + 1
    each_class = (truth[::step, None] == np.arange(len(classes))).ravel()
    if names_classes and (micro := ranking_of(each_class, probabilities[::step].ravel())):
        view.rankings = {"micro-average": micro}
    return view


def _view(
    labels: list[str],
    truth: np.ndarray,
    predicted: np.ndarray,
    alerts: np.ndarray,
    rankings: list[RankingMetrics | None],
) -> MetricsView:
    indexes = np.arange(len(labels))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A single label was found")
        mcc = metrics.matthews_corrcoef(truth, predicted)
        confusion = metrics.confusion_matrix(truth, predicted, labels=indexes)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=indexes, zero_division=0
    )
    present = support > 0
    figures = {"accuracy": float((truth == predicted).mean()), "mcc": float(mcc)}
    for name, column in {"precision": precision, "recall": recall, "f1": f1}.items():
        figures[f"macro_{name}"] = float(column[present].mean())
        figures[f"weighted_{name}"] = float(np.average(column, weights=support))
    others = len(truth) - support
    wrongly_named = (confusion.sum(axis=0) - confusion.diagonal()) / np.maximum(others, 1)
    figures["false_positive_rate"] = float(wrongly_named[present].mean())
    figures["false_negative_rate"] = 1 - figures["macro_recall"]
    classes = [
        ClassMetrics(
            name=label,
            support=support[index],
            precision=precision[index] if confusion[:, index].any() else None,
            recall=recall[index] if present[index] else None,
            f1=f1[index] if present[index] else None,
            alerted=alerts[truth == index].mean() if present[index] else None,
            ranking=rankings[index] if index < len(rankings) else None,
        )
        for index, label in enumerate(labels)
    ]
    return MetricsView(metrics={**figures}, labels=labels, confusion=confusion.tolist(), classes=classes, rankings={})


def ranking_of(positive: np.ndarray, scores: np.ndarray) -> RankingMetrics | None:
    if positive.all() or not positive.any():
        return None
    # Each of scikit-learn's curves and scores would sort the flows again.
    _, false, _, true, _ = metrics.confusion_matrix_at_thresholds(positive, scores)
    false_rate, recall, precision = (
        np.r_[0, false / false[-1]],
        np.r_[0, true / true[-1]],
        np.r_[1, true / (true + false)],
    )
    return RankingMetrics(
        roc_auc=metrics.auc(false_rate, recall),
        average_precision=np.sum(np.diff(recall) * precision[1:]),
        # The low false-positive rates are the ones that matter, so they keep the most points.
        roc=_downsampled(false_rate, recall, np.cbrt(false_rate)),
        precision_recall=_downsampled(recall, precision, recall),
    )


def _rankings(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[RankingMetrics | None]:
    return list(run_in_threads(partial(ranking_of, *pair) for pair in pairs))


def _downsampled(x: np.ndarray, y: np.ndarray, along: np.ndarray) -> Curve:
    """Points spaced evenly along the curve, rounded for storage."""
    distance = np.cumsum(np.hypot(np.diff(along, prepend=along[0]), np.diff(y, prepend=y[0])))
    kept = np.unique(np.searchsorted(distance, np.linspace(0, distance[-1], CURVE_POINTS)).clip(max=len(x) - 1))
    return Curve(x=x[kept].round(6).tolist(), y=y[kept].round(6).tolist())


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None
