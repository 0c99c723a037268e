from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts import training as charts
from app.jobs import actions
from app.jobs.kinds import KINDS
from app.jobs.queue import queue_is_busy
from app.store.database import db
from app.store.tables import Job, StoredModel
from app.store.workers import worker_is_alive, workers_serving
from app.web import forms

pages = Blueprint("jobs", __name__, url_prefix="/jobs")
for function in (worker_is_alive, workers_serving, queue_is_busy, actions.rerun_refusal):
    pages.add_app_template_global(function)


@pages.app_template_global()
def queue_of(job: Job) -> str:
    return KINDS[job.kind]


@pages.get("")
@allow(VIEWER)
def index() -> str:
    page = db.paginate(actions.newest_first(), per_page=forms.PAGE_SIZE, error_out=False)
    oldest = {queue_of(job): job for job in page if job.is_active}
    unserved = [job for queue, job in oldest.items() if not workers_serving(queue)]
    return render_template("jobs/index.html", page=page, unserved=unserved if worker_is_alive() else unserved[-1:])


@pages.get("/<int:job_id>")
@allow(VIEWER)
def show(job_id: int) -> str:
    job = db.get_or_404(Job, job_id)
    model = db.session.get(StoredModel, job.result.get("model", 0))
    return render_template("jobs/show.html", job=job, model=model, charts=charts)


@pages.post("/<int:job_id>/cancel")
@allow(ANALYST)
def cancel(job_id: int) -> Any:
    actions.cancel_job(db.get_or_404(Job, job_id), who())
    return redirect(forms.local_url(request.referrer or url_for(".show", job_id=job_id)))


@pages.post("/<int:job_id>/again")
@allow(ANALYST)
def again(job_id: int) -> Any:
    return to_job(actions.run_again(db.get_or_404(Job, job_id), who()))


def to_job(job: Job) -> Any:
    """The answer to a form that has started a job."""
    return redirect(url_for("jobs.show", job_id=job.id))
