"""The form on which an analyst says how a dataset's files are to be read."""

from typing import Any, get_args

import sqlalchemy as sa
from flask import request

from app import forms
from app.store.database import db
from app.store.datasets import uploads
from app.store.tables import Dataset, Job
from ml.errors import InputError
from ml.flows.labels import UNLABELLED
from ml.flows.readers.mapping import ColumnPreview, NeedsMapping, Preview, preview
from ml.flows.readers.options import Group, ReadOptions, Role, Unit
from ml.flows.table import BENIGN


def form(dataset: Dataset) -> dict[str, Any]:
    stated, table = last_tried(dataset)
    mapping = stated.mapping or (table and table.mapping)
    return {
        "options": ReadOptions,
        "stated": stated,
        "table": table,
        "mapping": mapping,
        "label_values": _label_values,
        "roles": get_args(Role),
        "units": get_args(Unit),
        "groups": get_args(Group),
    }


def options_from_form(dataset: Dataset) -> ReadOptions:
    stated, table = last_tried(dataset)
    # Only a change is recorded, so that a class that was left alone keeps following the built-in groups.
    groups = dict(stated.groups)
    for index, (label, group) in enumerate(dataset.receipt.get("groups", {}).items()):
        chosen = request.form.get(f"group-{index}")
        if chosen and chosen != (group or UNLABELLED):
            groups[label] = chosen  # type: ignore[assignment]
    return forms.options_from_form(ReadOptions, groups=groups, mapping=table and _mapping_from_form(table))


def last_tried(dataset: Dataset) -> tuple[ReadOptions, Preview | None]:
    """The options last tried and, for a table that no reader knows, a preview of it."""
    job = db.session.scalar(sa.select(Job).filter_by(dataset_id=dataset.id, kind="read").order_by(Job.id.desc()))
    failed = job is not None and job.state != "done"
    stated = ReadOptions.model_validate(job.request if job and failed else dataset.read_options)
    if not stated.mapping and not (job and job.result.get("cause") == NeedsMapping.__name__):
        return stated, None
    try:
        return stated, preview(uploads(dataset), stated)
    except InputError:
        # A stated option is what stops the preview, and the form is where it gets corrected.
        return stated, preview(uploads(dataset))


def _label_values(table: Preview, column: ColumnPreview) -> list[str]:
    return list(table.labels) if column.role == "label" else column.values


def _mapping_from_form(table: Preview) -> dict[str, Any]:
    mapping: dict[str, Any] = {"columns": {}, BENIGN: [], UNLABELLED: [], "signature": table.signature}
    for index, column in enumerate(table.columns):
        role = request.form.get(f"role-{index}", column.role)
        mapping["columns"][column.name] = {"role": role, "unit": request.form.get(f"unit-{index}", "")}
        for position, value in enumerate(_label_values(table, column) if role == "label" else ()):
            if (kind := request.form.get(f"kind-{index}-{position}")) in (BENIGN, UNLABELLED):
                mapping[kind].append(value)
    return mapping
