"""Evaluates a model on files, and words the result as a few lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ml.flows.readers import ReadOptions, names_of
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from ml.models.evaluation_report import EvaluationReport
    from ml.models.model import TrainedModel


def headline(evaluation: EvaluationReport) -> Iterator[str]:
    binary, multiclass = evaluation.binary.metrics, evaluation.multiclass.metrics
    yield f"On {evaluation.flows:,} flows: {evaluation.rows}."
    if evaluation.seen:
        yield f"Flows with the same inputs as a training flow: {evaluation.seen:,}."
    yield f"Attacks flagged {_share(binary['recall'])}, benign flows flagged {_share(binary['false_positive_rate'])}."
    yield f"Class named correctly {_share(multiclass['accuracy'])}, macro F1 {multiclass['macro_f1']:.3f}."


def summary(evaluation: EvaluationReport) -> Iterator[str]:
    yield from headline(evaluation)
    yield f"{'flows':>9} {'alerted':>8} {'recall':>8} {'precision':>9}  class"
    for row in evaluation.multiclass.classes:
        if row.support:
            shares = f"{_share(row.alerted):>8} {_share(row.recall):>8} {_share(row.precision):>9}"
            yield f"{row.support:>9,} {shares}  {row.name}"


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2%}"


def evaluate_files(
    model: TrainedModel, paths: Sequence[Path], read: ReadOptions, progress: Progress, *, capture_order: bool = False
) -> EvaluationReport:
    from ml.evaluation.metrics import evaluate
    from ml.models.scorer import file_scorer
    from ml.pipeline.named_flows import read_with_names

    scorer = file_scorer(model, paths, read, capture_order=capture_order)
    stream = read_with_names(paths, read, names=model.reads_names)
    return evaluate(model, progress.track(stream), names_of(paths), scorer)
