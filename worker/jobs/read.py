"""Reads a dataset's uploaded files into its flow table and its events, and scores them in the same pass if it can.

The scored flows hold every column that was read, so one file then serves both the dataset and its run.
"""

import logging
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from app.jobs.queue import add_job
from app.store import files, site
from app.store.database import db, now
from app.store.datasets import uploads
from app.store.models import loaded, refusal
from app.store.tables import Job, SavedMapping, StoredModel
from app.store.workers import workers_serving
from ml.flows.event_streams import EventRecorder, PeekedStream
from ml.flows.readers import read_flows
from ml.flows.readers.mapping_preview import NeedsMapping, preview
from ml.flows.readers.options import Mapping, ReadOptions
from ml.flows.receipt import EventStream, Receipt
from ml.flows.storage import FlowFileReader, write_table
from ml.flows.table import HOST_AND_TIME, dialect_of, needs_pieces
from ml.models.scorer import file_scorer
from worker.attempt import Attempt, Superseded
from worker.dataset_scoring import DatasetScoring

log = logging.getLogger(__name__)


class _Read(NamedTuple):
    receipt: Receipt
    table: Path
    events: Path
    scored: DatasetScoring | None = None
    model_id: int | None = None


def run(attempt: Attempt) -> None:
    dataset, options = attempt.dataset, ReadOptions.model_validate(attempt.job.request)
    attempt.stage("Reading flows", 1.0)
    try:
        read = _read(attempt, options)
    except NeedsMapping:
        saved = db.session.get(SavedMapping, preview(uploads(dataset), options).signature)
        if saved is None:
            raise
        options.mapping = Mapping.model_validate(saved.mapping)
        read = _read(attempt, options)
        read.receipt.notes.append("It was read with the mapping saved for an earlier table that has the same header.")

    receipt, unneeded = read.receipt, [dataset.file, dataset.event_file]
    schema, placed = pq.read_schema(read.table), _has_placed_flow(read.table)
    with attempt.finishing():
        # The active model may have been changed or deleted meanwhile.
        db.session.expire_all()
        dataset.file, dataset.state = files.keep_copy(read.table, "flows"), "ready"
        dataset.event_file = files.keep_copy(read.events, "events") if receipt.events else None
        dataset.receipt, dataset.read_options, dataset.profile = receipt.as_json(), options.model_dump(mode="json"), {}
        if options.mapping and options.mapping.signature:
            db.session.merge(SavedMapping(signature=options.mapping.signature, mapping=options.mapping.model_dump()))
        model = _fitting_model(attempt, receipt, schema) if receipt.flows else None
        is_scored = _is_scored_on_arrival(attempt, receipt, placed, model)
        dataset.synthetic |= receipt.synthetic
        if is_scored:
            unneeded += _add_scoring(attempt, read, model)
        if receipt.flows:
            # A job that is already running has the flows that these replace, so it is not reused.
            title = f"Chart the features of {dataset.name}"
            add_job("profile", title, attempt.job.user, dataset=dataset, reuse=False)
    files.remove(*unneeded)


def _read(attempt: Attempt, options: ReadOptions) -> _Read:
    """Whatever goes wrong in scoring, the flows are still stored, and a scoring job then tries by itself."""
    paths, active = uploads(attempt.dataset), site.active_model()
    # Scoring may be what killed an earlier attempt, and several workers share a model's work only in a job of its own.
    if attempt.job.interruptions or (active and workers_serving("score") > 1):
        return _only_read(attempt, read_flows(paths, options, events=True))
    pieces = any(needs_pieces(dialect_of(each["column"])) for each in (active.manifest["features"] if active else ()))
    stream = PeekedStream(read_flows(paths, options, events=True, pieces=pieces))
    model = _fitting_model(attempt, stream.receipt, stream.schema)
    if not _is_scored_on_arrival(attempt, stream.receipt, set(HOST_AND_TIME) <= set(stream.schema.names), model):
        return _only_read(attempt, stream)
    try:
        model_id, scorer = (model.id, file_scorer(loaded(model), paths, options)) if model else (None, None)
        scored = DatasetScoring(attempt, stream, scorer, optional=True)
    except Exception as error:
        if stream.failed or isinstance(error, Superseded):
            raise
        log.warning("Scoring failed, so the files are only read: %r", error)
        db.session.rollback()
        return _only_read(attempt, read_flows(paths, options, events=True))
    return _Read(stream.final_receipt, scored.table, scored.events, scored, model_id)


def _only_read(attempt: Attempt, stream: EventStream) -> _Read:
    read = _Read(stream.receipt, attempt.scratch / "flows.parquet", attempt.scratch / "events.parquet")
    with EventRecorder(stream) as recorded:
        write_table(attempt.track(recorded), read.table)
        recorded.write(read.events)
    return read


def _add_scoring(attempt: Attempt, read: _Read, model: StoredModel | None) -> list[str]:
    """Add the scoring job: as done, unless another model has become active. Return the files that this supersedes."""
    dataset, user, model_id = attempt.dataset, attempt.job.user, model and model.id
    title, request = f"Score {dataset.name}", {"behaviours_only": model is None}
    if not read.scored or read.model_id != model_id:
        add_job("score", title, user, dataset=dataset, model=model, request=request, reuse=False)
        return []
    job = Job(kind="score", title=title, user=user, dataset_id=dataset.id, model_id=model_id, request=request)
    job.result, job.log = read.scored.save(dataset, model), f"{now():%H:%M:%S} Scored as the files were read.\n"
    job.state, job.progress, job.started, job.finished = "done", 1.0, attempt.job.started, now()
    db.session.add(job)
    return read.scored.superseded


def _is_scored_on_arrival(attempt: Attempt, receipt: Receipt, placed: bool, model: StoredModel | None) -> bool:
    """Behaviours need only times and hosts. Labelled flows without those, and the demo's, are there to train on."""
    if any(receipt.groups.values()):
        return bool(receipt.events or placed) and not attempt.dataset.synthetic
    return bool(receipt.events or placed or model)


def _has_placed_flow(table: Path) -> bool:
    """Whether any flow has a time and both hosts, without which the behaviours refuse a file."""
    stored = FlowFileReader(table)
    return set(HOST_AND_TIME) <= set(stored.columns) and any(
        len(batch.drop_null()) for _, batch in stored.groups(HOST_AND_TIME)
    )


def _fitting_model(attempt: Attempt, receipt: Receipt, schema: pa.Schema) -> StoredModel | None:
    """The active model, if it can score these flows. A model of synthetic traffic says nothing about real traffic."""
    model = site.active_model()
    if model is None or model.synthetic != (attempt.dataset.synthetic or receipt.synthetic):
        return None
    return None if refusal(model, schema if receipt.packets is None else None) else model
