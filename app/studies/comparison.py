"""Stored models side by side, as a result like any study's."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.models import derivation_of, lineage, loaded
from app.store.tables import Dataset, Run, StoredModel
from app.studies.cell_text import settings_text
from ml.adaptation.options import EARLIER_BUDGET
from ml.models.evaluation_report import EvaluationReport
from ml.studies import model_comparison
from ml.studies.result import Chart, StudyReport, table

# Two models have the same test part when they share their data and these options.
SPLITTING = ("split", "split_by", "capture_order", "sample", "withhold", "seed")
DIFFERENT = "These figures come from different flows, so a difference may be the data's and not the models'."


def shared_evaluations(models: Sequence[StoredModel]) -> dict[Dataset, list[Run]]:
    """The datasets that every model has been evaluated on, each with the models' latest evaluations."""
    own = Run.model_id.in_([model.id for model in models])
    runs = db.session.scalars(sa.select(Run).where(own, Run.kind == "evaluation").order_by(Run.id)).all()
    latest = {(run.dataset, run.model_id): run for run in runs}
    return {
        dataset: [latest[dataset, model.id] for model in models]
        for dataset, _ in latest
        if dataset and all((dataset, model.id) in latest for model in models)
    }


def same_test_part(models: Sequence[StoredModel]) -> bool:
    """Whether the models' own figures come from the same flows."""
    keys = list(map(_flows_key, models))
    return all(key == keys[0] for key in keys)


def figures_of(models: Sequence[StoredModel], runs: Sequence[Run] | None) -> tuple[list[EvaluationReport], bool]:
    """The figures of `runs`, or else each model's own, and whether all come from the same flows.

    An adapted model's parent was measured on that model's flows when it was made, so it is shown on those.
    """
    if runs:
        found = [EvaluationReport.model_validate(run.evaluation) for run in runs]
        # A dataset may have been read again, with other options, between two evaluations.
        return found, len(set(map(_class_sizes, found))) == 1
    figures = [{_flows_key(model): model.report["evaluation"]} for model in models]
    for model in models:
        if (made := derivation_of(model)) and made.parent in models and "parent" in made.comparison:
            figures[models.index(made.parent)][_flows_key(model)] = made.comparison["parent"]
    common = next((key for key in figures[0] if all(key in each for each in figures)), None)
    stored = [each[common] for each in figures] if common else [model.report["evaluation"] for model in models]
    return list(map(EvaluationReport.model_validate, stored)), common is not None


def comparison(models: Sequence[StoredModel], runs: Sequence[Run] | None) -> StudyReport:
    repeated = Counter(model.name for model in models)
    names = [model.name + f" (model {model.id})" * (repeated[model.name] > 1) for model in models]
    figures, same = figures_of(models, runs)
    evaluations = dict(zip(names, figures, strict=True))
    if same and len({each.rows for each in figures}) == 1:
        protocol = [f"Every model's figures come from the same flows: {figures[0].rows}."]
    else:
        protocol = ["Every model's figures come from the same flows." if same else DIFFERENT]
        for name, model, each in zip(names, models, figures, strict=True):
            options = {option: model.manifest["options"].get(option) for option in ("features", *SPLITTING)}
            protocol.append(f"{name}: {each.rows}" + f" ({settings_text(options)})" * _is_test_part(each.rows) + ".")
    protocol += [
        f"{each.seen:,} of these flows equal one that {name} was trained on, which flatters it."
        for name, each in evaluations.items()
        if each.seen and not _is_test_part(each.rows)
    ]
    costs = table(
        "Size and speed",
        [
            ("Model", "text"),
            ("Recipe", "text"),
            ("Features", "count"),
            ("False-alarm budget", "share"),
            ("File size", "bytes"),
            ("Training time", "seconds"),
            ("Flows scored a second", "count"),
        ],
        (
            [
                *(name, model.manifest["recipe"], len(model.manifest["features"]), model.manifest["false_alarms"]),
                *(files.path_of(model.file).stat().st_size, model.report["seconds"], _speed(model.id, model.file)),
            ]
            for name, model in zip(names, models, strict=True)
        ),
        "Speed is measured on this server, on benign flows that are each scored alone, without reading a file.",
    )
    items = [
        model_comparison.metrics_table(evaluations),
        costs,
        model_comparison.roc_chart(evaluations),
        model_comparison.precision_recall_chart(evaluations),
        model_comparison.class_differences(evaluations),
        model_comparison.class_table(evaluations, "f1"),
        model_comparison.class_table(evaluations, "alerted"),
    ]
    # Flows that are all benign give no curves.
    items = [item for item in items if not isinstance(item, Chart) or item.series]
    return StudyReport.model_validate(
        {"study": "models", "title": "Comparing models", "protocol": protocol, "items": items}
    )


def _flows_key(model: StoredModel) -> str:
    """Equal for two models when their own figures come from the same flows."""
    evaluation = EvaluationReport.model_validate(model.report["evaluation"])
    if not _is_test_part(evaluation.rows):
        # An adapted model's manifest describes its ancestor's data, and only a copy of it has the very same figures.
        return repr([evaluation.binary, evaluation.multiclass, evaluation.rows.partition(EARLIER_BUDGET)[0]])
    # Verdicts are added to the training part alone, so a retrained candidate is tested on its parent's flows.
    manifest = lineage(model, "candidate", "budget")[-1].manifest
    options = [manifest["options"].get(option) for option in SPLITTING]
    return repr([manifest["data_hash"], sorted(manifest["split"].items()), options, _class_sizes(evaluation)])


def _is_test_part(rows: str) -> bool:
    return rows.startswith("the test part of ")


def _class_sizes(evaluation: EvaluationReport) -> tuple[int, ...]:
    return tuple(row.support for row in evaluation.binary.classes)


@lru_cache(maxsize=64)
def _speed(model_id: int, _file: str) -> float:
    return model_comparison.scoring_speed(loaded(db.session.get_one(StoredModel, model_id)))
