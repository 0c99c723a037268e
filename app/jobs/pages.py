from typing import Any

import sqlalchemy as sa
from flask import Blueprint, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import training as charts
from app.jobs import queue
from app.store import site
from app.store.database import db, now, settings
from app.store.tables import Dataset, Job, StoredModel
from ml.errors import InputError

pages = Blueprint("jobs", __name__, url_prefix="/jobs")


@pages.app_template_global()
def worker_is_alive() -> bool:
    return now().timestamp() - site.preference("worker heartbeat", 0) < settings().stale_seconds


@pages.get("")
@allow(VIEWER)
def index() -> str:
    page = db.paginate(sa.select(Job).order_by(Job.id.desc()), per_page=forms.PAGE_SIZE, error_out=False)
    return render_template("jobs/index.html", page=page)


@pages.get("/<int:job_id>")
@allow(VIEWER)
def show(job_id: int) -> str:
    job = db.get_or_404(Job, job_id)
    model = db.session.get(StoredModel, job.result.get("model", 0))
    return render_template("jobs/show.html", job=job, model=model, charts=charts)


@pages.post("/<int:job_id>/cancel")
@allow(ANALYST)
def cancel(job_id: int) -> Any:
    queue.cancel(Job.id == job_id)
    return redirect(forms.local_url(request.referrer or url_for(".show", job_id=job_id)))


@pages.post("/<int:job_id>/again")
@allow(ANALYST)
def again(job_id: int) -> Any:
    job = db.get_or_404(Job, job_id)
    if job.is_active:
        raise InputError("This job has not ended yet.")
    dataset = db.session.get(Dataset, job.dataset_id) if job.dataset_id else None
    model = db.session.get(StoredModel, job.model_id) if job.model_id else None
    repeat = queue.submit(job.kind, job.title, who(), dataset=dataset, model=model, request=job.request)
    return redirect(url_for(".show", job_id=repeat.id))
