"""The form on which an analyst says how a dataset's files are to be read."""

import hashlib
from typing import Any, get_args

from flask import request
from pydantic import Field, create_model

from app.jobs import queue
from app.jobs.actions import last_read
from app.store.database import db, take_lock
from app.store.datasets import uploads
from app.store.tables import Dataset, Job
from app.web import concurrent_edits, forms
from ml.errors import InputError
from ml.flows.labels import UNLABELLED
from ml.flows.readers.mapping_preview import ColumnPreview, NeedsMapping, TablePreview, preview
from ml.flows.readers.options import Group, ReadOptions, Role, Unit
from ml.flows.table import BENIGN


def form(dataset: Dataset) -> dict[str, Any]:
    stated, table = last_tried(dataset)
    return {
        "options": ReadOptions,
        "stated": _as_shown(dataset, stated, table),
        "table": table,
        "label_key": _label_key,
        "label_values": _label_values,
        "roles": get_args(Role),
        "units": get_args(Unit),
        "groups": get_args(Group),
    }


def options_from_form(dataset: Dataset) -> ReadOptions:
    """The options last tried, with this user's changes. It holds the jobs' lock from there on."""
    _, table = last_tried(dataset)
    take_lock(queue.LOCK)
    db.session.refresh(dataset)
    stated = _last_options(dataset, last_read(dataset))
    current, labels = _as_shown(dataset, stated, table), dataset.receipt.get("groups", {})
    # The page says which label each row was, since a colleague's reading may have changed their order.
    keys = request.form.getlist("label") or map(_label_key, labels)
    chosen = {key: group for index, key in enumerate(keys) if (group := request.form.get(f"group-{index}"))}
    given: dict[str, Any] = {name: value for name, value in current if name not in request.form}
    given |= {"groups": dict(current.groups) | chosen, "mapping": table and _mapping_from_form(table)}
    options = concurrent_edits.merged(forms.options_from_form(type(current), **given), current).model_dump()
    # Only a change is recorded, so that a label that was left alone keeps following the built-in groups.
    groups, before = options["groups"], dict(current.groups)
    moved = {label: groups[key] for label in labels if groups[key := _label_key(label)] != before[key]}
    return forms.validated(ReadOptions, options | {"groups": stated.groups | moved})


def last_tried(dataset: Dataset) -> tuple[ReadOptions, TablePreview | None]:
    """The options last tried and, for a table that no reader knows, a preview of it."""
    job = last_read(dataset)
    stated = _last_options(dataset, job)
    if not stated.mapping and not (job and job.result.get("cause") == NeedsMapping.__name__):
        return stated, None
    try:
        return stated, preview(uploads(dataset), stated)
    except InputError:
        # A stated option is what stops the preview, and the form is where it gets corrected.
        return stated, preview(uploads(dataset))


def _last_options(dataset: Dataset, job: Job | None) -> ReadOptions:
    return ReadOptions.model_validate(job.request if job and job.state != "done" else dataset.read_options)


def _as_shown(dataset: Dataset, stated: ReadOptions, table: TablePreview | None) -> ReadOptions:
    """The options with a field for each label's group, so that two people's changes to different labels both hold."""
    fields: dict[str, Any] = {
        _label_key(label): (Group, Field(stated.groups.get(label, group or UNLABELLED), title=f"the group of {label}"))
        for label, group in dataset.receipt.get("groups", {}).items()
    }
    groups = create_model("LabelGroups", **fields)
    shown = create_model("ReadingForm", __base__=ReadOptions, groups=(groups, Field(groups(), title="Labels")))
    mapping = stated.mapping or (table.mapping if table else None)
    return shown.model_validate(dict(stated) | {"groups": groups(), "mapping": mapping})


def _label_key(label: str) -> str:
    """A label is any text, and a field's name is not."""
    return f"label_{hashlib.sha256(label.encode()).hexdigest()[:12]}"


def _label_values(table: TablePreview, column: ColumnPreview) -> list[str]:
    return list(table.labels) if column.role == "label" else column.values


def _mapping_from_form(table: TablePreview) -> dict[str, Any]:
    mapping: dict[str, Any] = {"columns": {}, BENIGN: [], UNLABELLED: [], "signature": table.signature}
    for index, column in enumerate(table.columns):
        role = request.form.get(f"role-{index}", column.role)
        mapping["columns"][column.name] = {"role": role, "unit": request.form.get(f"unit-{index}", "")}
        for position, value in enumerate(_label_values(table, column) if role == "label" else ()):
            if (kind := request.form.get(f"kind-{index}-{position}")) in (BENIGN, UNLABELLED):
                mapping[kind].append(value)
    return mapping
