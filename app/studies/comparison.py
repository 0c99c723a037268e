"""Stored models side by side, as a result like any study's."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.models import loaded
from app.store.tables import Dataset, Run, StoredModel
from app.studies.cells import settings_text
from ml.models.evaluation_report import EvaluationReport
from ml.studies import model_comparison
from ml.studies.result import StudyReport, table

# Two models have the same test part when they share their data and these options.
SPLITTING = ("split", "split_by", "capture_order", "sample", "withhold", "seed")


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
    parts = [
        [model.manifest["data_hash"], model.manifest["split"], *map(model.manifest["options"].get, SPLITTING)]
        for model in models
    ]
    return all(part == parts[0] for part in parts)


def comparison(models: Sequence[StoredModel], runs: Sequence[Run] | None) -> StudyReport:
    """The figures of `runs`, or else of each model's own test part."""
    repeated = Counter(model.name for model in models)
    names = [model.name + f" (model {model.id})" * (repeated[model.name] > 1) for model in models]
    stored = [run.evaluation for run in runs] if runs else [model.report["evaluation"] for model in models]
    evaluations = dict(zip(names, map(EvaluationReport.model_validate, stored), strict=True))
    if runs or same_test_part(models):
        protocol = [f"Every model's figures come from the same flows: {evaluations[names[0]].rows}."]
    else:
        protocol = [
            "These figures come from different flows, so a difference may be the data's and not the models'.",
            *(f"{name}: {_test_part(model)}." for name, model in zip(names, models, strict=True)),
        ]
    protocol += [
        f"{each.seen:,} of these flows equal one that {name} was trained on, which flatters it."
        for name, each in evaluations.items()
        if runs and each.seen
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
    return StudyReport.model_validate(
        {"study": "models", "title": "Comparing models", "protocol": protocol, "items": items}
    )


def _test_part(model: StoredModel) -> str:
    options = {name: model.manifest["options"].get(name) for name in ("features", *SPLITTING)}
    return f"the test part of {model.manifest['data']} ({settings_text(options)})"


@lru_cache(maxsize=64)
def _speed(model_id: int, _file: str) -> float:
    return model_comparison.scoring_speed(loaded(db.session.get_one(StoredModel, model_id)))
