"""Reads a dataset's uploaded files into its flow table and its events."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from app.jobs.queue import add_job
from app.store import files, site
from app.store.database import db
from app.store.datasets import uploads
from app.store.models import refusal
from app.store.tables import SavedMapping, StoredModel
from ml.flows.event_streams import EventRecorder
from ml.flows.readers import read_flows
from ml.flows.readers.mapping_preview import NeedsMapping, preview
from ml.flows.readers.options import Mapping, ReadOptions
from ml.flows.receipt import Receipt
from ml.flows.storage import FlowFileReader, write_table
from ml.flows.table import HOST_AND_TIME
from worker.attempt import Attempt

_EVENTS = "events.parquet"


def run(attempt: Attempt) -> None:
    dataset, table = attempt.dataset, attempt.scratch / "flows.parquet"
    options = ReadOptions.model_validate(attempt.job.request)
    attempt.stage("Reading flows", 1.0)
    try:
        receipt = _read(attempt, options, table)
    except NeedsMapping:
        saved = db.session.get(SavedMapping, preview(uploads(dataset), options).signature)
        if saved is None:
            raise
        options.mapping = Mapping.model_validate(saved.mapping)
        receipt = _read(attempt, options, table)
        receipt.notes.append("It was read with the mapping saved for an earlier table that has the same header.")

    synthetic = dataset.synthetic or receipt.synthetic
    # Behaviours need no model, only times and hosts. The demo's labelled flows are there just to train on.
    for_training = dataset.synthetic and any(receipt.groups.values())
    scored = (receipt.events or _has_placed_flow(table)) and not for_training
    model = _fitting_model(receipt, table, synthetic) if scored and receipt.flows else None
    earlier = dataset.file, dataset.event_file
    with attempt.finishing():
        dataset.file, dataset.state, dataset.synthetic = files.keep(table, "flows"), "ready", synthetic
        dataset.event_file = files.keep(attempt.scratch / _EVENTS, "events") if receipt.events else None
        dataset.receipt, dataset.read_options, dataset.profile = receipt.as_json(), options.model_dump(mode="json"), {}
        if options.mapping and options.mapping.signature:
            db.session.merge(SavedMapping(signature=options.mapping.signature, mapping=options.mapping.model_dump()))
        # A job that is already running has the flows that these replace, so it is not reused.
        follow = partial(add_job, user=attempt.job.user, dataset=dataset, reuse=False)
        if scored:
            follow("score", f"Score {dataset.name}", model=model, request={"behaviours_only": model is None})
        if receipt.flows:
            follow("profile", f"Chart the features of {dataset.name}")
    files.remove(*earlier)


def _read(attempt: Attempt, options: ReadOptions, table: Path) -> Receipt:
    with EventRecorder(read_flows(uploads(attempt.dataset), options, events=True)) as stream:
        write_table(_flows(attempt, stream), table)
        stream.write(attempt.scratch / _EVENTS)
    return stream.receipt


def _flows(attempt: Attempt, stream: EventRecorder) -> Iterator[pa.Table]:
    for at, batch in enumerate(attempt.track(stream)):
        stream.take_events()
        # An empty batch only makes way for events, but the first may be all that gives the columns.
        if len(batch) or not at:
            yield batch


def _has_placed_flow(table: Path) -> bool:
    """Whether any flow has a time and both hosts, without which the behaviours refuse a file."""
    stored = FlowFileReader(table)
    return set(HOST_AND_TIME) <= set(stored.columns) and any(
        len(batch.drop_null()) for _, batch in stored.groups(HOST_AND_TIME)
    )


def _fitting_model(receipt: Receipt, table: Path, synthetic: bool) -> StoredModel | None:
    """The active model, if it can score these flows. A model of synthetic traffic says nothing about real traffic."""
    model = site.active_model()
    if model is None or model.synthetic != synthetic:
        return None
    return None if refusal(model, pq.read_schema(table) if receipt.packets is None else None) else model
