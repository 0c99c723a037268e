from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import datasets as charts
from app.datasets import reading
from app.jobs import queue
from app.store import datasets as store
from app.store.database import changed, db, settings
from app.store.site import audit
from app.store.tables import Dataset, Incident, Job, Run
from ml.errors import InputError
from ml.flows.readers.limits import MEMBERS

pages = Blueprint("datasets", __name__, url_prefix="/datasets")


@pages.get("")
@allow(VIEWER)
def index() -> str:
    query = sa.select(Dataset).where(Dataset.state != "uploading").order_by(Dataset.id.desc())
    reading_now = set(db.session.scalars(sa.select(Job.dataset_id).where(Job.kind == "read", queue.ACTIVE)))
    page = db.paginate(query, per_page=forms.PAGE_SIZE, error_out=False)
    return render_template("datasets/index.html", page=page, reading=reading_now)


@pages.post("")
@allow(ANALYST)
def begin_upload() -> dict[str, str]:
    dataset = store.new_dataset(forms.name_from_form())
    db.session.commit()
    views = {"files": ".upload", "finish": ".finish_upload", "cancel": ".delete"}
    return {step: url_for(view, dataset_id=dataset.id) for step, view in views.items()}


@pages.put("/<int:dataset_id>/files")
@allow(ANALYST)
def upload(dataset_id: int) -> dict[str, str]:
    dataset = db.first_or_404(sa.select(Dataset).filter_by(id=dataset_id, state="uploading"))
    earlier = store.uploads(dataset)
    if len(earlier) >= MEMBERS:
        raise InputError(f"A dataset may have {MEMBERS:,} files; upload the rest as another.")
    room = settings().most_upload_bytes - sum(path.stat().st_size for path in earlier)
    forms.receive(store.upload_path(dataset, len(earlier), forms.file_name(request.args["name"])), room)
    return {}


@pages.post("/<int:dataset_id>/finish")
@allow(ANALYST)
def finish_upload(dataset_id: int) -> dict[str, str]:
    dataset = db.get_or_404(Dataset, dataset_id)
    if not store.uploads(dataset):
        raise InputError("No file was uploaded; choose one or more.")
    if changed(sa.update(Dataset).filter_by(id=dataset.id, state="uploading").values(state="uploaded")):
        audit(who(), "uploaded a dataset", dataset.name)
        queue.submit("read", f"Read {dataset.name}", who(), dataset=dataset)
    return {"next": url_for(".show", dataset_id=dataset.id)}


@pages.get("/<int:dataset_id>")
@allow(VIEWER)
def show(dataset_id: int) -> str:
    dataset = db.get_or_404(Dataset, dataset_id)
    own = sa.select(Job).where(Job.dataset_id == dataset.id, Job.kind.in_(("read", "profile", "score")))
    run = db.session.scalar(sa.select(Run).filter_by(dataset_id=dataset.id, kind="scoring").order_by(Run.id.desc()))
    return render_template(
        "datasets/show.html",
        dataset=dataset,
        files=[(path.name, path.stat().st_size) for path in store.uploads(dataset)],
        jobs={job.kind: job for job in db.session.scalars(own.order_by(Job.id))},
        run=run,
        incidents=run and db.session.scalar(sa.select(sa.func.count()).where(Incident.run_id == run.id)),
        charts=charts,
    )


@pages.get("/<int:dataset_id>/features")
@allow(VIEWER)
def features(dataset_id: int) -> str:
    dataset = db.get_or_404(Dataset, dataset_id)
    wanted = request.args.get("name", "").casefold()
    found = [feature for feature in dataset.profile.get("features", []) if wanted in feature["name"].casefold()]
    page = forms.RowPages(range(len(found)), 12)
    return render_template("datasets/features.html", dataset=dataset, found=found, page=page, charts=charts)


@pages.route("/<int:dataset_id>/reading", methods=["GET", "POST"])
@allow(ANALYST)
def reread(dataset_id: int) -> Any:
    """State how the files are to be read: options, label groups and, for an unknown table, its columns."""
    dataset, problem = db.get_or_404(Dataset, dataset_id), None
    if request.method == "POST":
        try:
            options = reading.options_from_form(dataset)
            if db.session.scalar(
                sa.select(Job.id).where(Job.dataset_id == dataset.id, queue.ACTIVE, Job.kind != "profile")
            ):
                raise InputError("A job is using this dataset; wait for it or cancel it, then read the files again.")
        except InputError as error:
            problem = str(error)
        else:
            queue.cancel(Job.dataset_id == dataset.id)
            audit(who(), "changed how a dataset is read", dataset.name)
            queue.submit(
                "read", f"Read {dataset.name}", who(), dataset=dataset, request=options.model_dump(mode="json")
            )
            return redirect(url_for(".show", dataset_id=dataset.id))
    page = render_template("datasets/reading.html", dataset=dataset, problem=problem, **reading.form(dataset))
    return page, 400 if problem else 200


@pages.post("/<int:dataset_id>/rename")
@allow(ANALYST)
def rename(dataset_id: int) -> Any:
    dataset = db.get_or_404(Dataset, dataset_id)
    dataset.name = forms.name_from_form()
    changed(sa.update(Run).where(Run.dataset_id == dataset.id, Run.kind != "test").values(name=dataset.name))
    db.session.commit()
    return redirect(url_for(".show", dataset_id=dataset.id))


@pages.post("/<int:dataset_id>/delete")
@allow(ANALYST)
def delete(dataset_id: int) -> Any:
    dataset = db.get_or_404(Dataset, dataset_id)
    queue.cancel(Job.dataset_id == dataset.id)
    if dataset.state == "uploading":
        store.delete_dataset(dataset)
        return {}
    audit(who(), "deleted a dataset", dataset.name)
    store.delete_dataset(dataset)
    flash(f"Deleted {dataset.name}. Its models and incidents stay.", "success")
    return redirect(url_for(".index"))
