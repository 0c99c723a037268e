from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import datasets as charts
from app.datasets import actions, read_options
from app.jobs import queue
from app.jobs.actions import last_read
from app.store import datasets as store
from app.store.database import db, take_lock
from app.store.tables import Dataset, Incident, Job, Run
from app.store.tables.incidents import CURRENT
from app.triage.queue import QueuePage
from app.triage.search import Search
from app.web import concurrent_edits, forms
from ml.errors import InputError
from ml.flows.readers.options import ReadOptions

pages = Blueprint("datasets", __name__, url_prefix="/datasets")
SHOWN_INCIDENTS = 8


@pages.get("")
@allow(VIEWER)
def index() -> str:
    reading_now = set(db.session.scalars(sa.select(Job.dataset_id).where(Job.kind == "read", queue.ACTIVE)))
    page = db.paginate(actions.uploaded_datasets(), per_page=forms.PAGE_SIZE, error_out=False)
    current = (Run.dataset_id.in_([dataset.id for dataset in page]), Incident.state.in_(CURRENT))
    counts = sa.select(Run.dataset_id, sa.func.count()).join(Incident).where(*current).group_by(Run.dataset_id)
    incidents = dict(db.session.execute(counts).all())
    return render_template("datasets/index.html", page=page, reading=reading_now, incidents=incidents)


@pages.post("")
@allow(ANALYST)
def begin_upload() -> dict[str, str]:
    dataset = actions.begin_upload(forms.name_from_form())
    views = {"files": ".upload", "finish": ".finish_upload", "cancel": ".delete"}
    return {step: url_for(view, dataset_id=dataset.id) for step, view in views.items()}


@pages.put("/<int:dataset_id>/files")
@allow(ANALYST)
def upload(dataset_id: int) -> dict[str, str]:
    dataset = db.first_or_404(sa.select(Dataset).filter_by(id=dataset_id, state="uploading"))
    actions.add_file(dataset, request.args["name"], forms.receive)
    return {}


@pages.post("/<int:dataset_id>/finish")
@allow(ANALYST)
def finish_upload(dataset_id: int) -> dict[str, str]:
    actions.finish_upload(db.get_or_404(Dataset, dataset_id), who())
    return {"next": url_for(".show", dataset_id=dataset_id)}


@pages.get("/<int:dataset_id>")
@allow(VIEWER)
def show(dataset_id: int) -> str:
    dataset = db.get_or_404(Dataset, dataset_id)
    run = actions.latest_scoring(dataset)
    return render_template(
        "datasets/show.html",
        dataset=dataset,
        files=store.upload_sizes(dataset),
        jobs=actions.latest_jobs(dataset),
        run=run,
        found=QueuePage(Search(run=run.id, state="any"), 1, SHOWN_INCIDENTS) if run else None,
        charts=charts,
    )


@pages.get("/<int:dataset_id>/features")
@allow(VIEWER)
def features(dataset_id: int) -> str:
    dataset = db.get_or_404(Dataset, dataset_id)
    found = actions.features_named(dataset, request.args.get("name", ""))
    page = forms.RowPages(range(len(found)), 12)
    return render_template("datasets/features.html", dataset=dataset, found=found, page=page, charts=charts)


@pages.route("/<int:dataset_id>/reading", methods=["GET", "POST"])
@allow(ANALYST)
def reread(dataset_id: int) -> Any:
    """State how the files are to be read: options, label groups and, for an unknown table, its columns."""
    dataset, problem, status = db.get_or_404(Dataset, dataset_id), None, 200
    if request.method == "POST":
        try:
            actions.read_again(dataset, read_options.options_from_form(dataset), who())
            return redirect(url_for(".show", dataset_id=dataset.id))
        except InputError as error:
            db.session.rollback()
            problem, status = str(error), 409 if isinstance(error, concurrent_edits.StaleError) else 400
    shown = read_options.form(dataset) | {"read": last_read(dataset)}
    page = render_template("datasets/reading.html", dataset=dataset, problem=problem, **shown)
    return page, status


@pages.post("/<int:dataset_id>/events")
@allow(ANALYST)
def read_events(dataset_id: int) -> Any:
    """Read the files again with the same options, unless a colleague's click has done so."""
    dataset = db.get_or_404(Dataset, dataset_id)
    if dataset.has_unread_events:
        actions.read_again(dataset, ReadOptions.model_validate(dataset.read_options), who())
    return redirect(url_for(".show", dataset_id=dataset_id))


@pages.post("/<int:dataset_id>/rename")
@allow(ANALYST)
def rename(dataset_id: int) -> Any:
    take_lock(f"dataset {dataset_id}")
    dataset = db.get_or_404(Dataset, dataset_id)
    actions.rename(dataset, concurrent_edits.renamed(dataset.name))
    return redirect(url_for(".show", dataset_id=dataset_id))


@pages.post("/<int:dataset_id>/delete")
@allow(ANALYST)
def delete(dataset_id: int) -> Any:
    dataset = db.get_or_404(Dataset, dataset_id)
    actions.delete(dataset, who())
    if dataset.state == "uploading":
        return {}
    flash(f"Deleted {dataset.name}. Its models and incidents stay.", "success")
    return redirect(url_for(".index"))
