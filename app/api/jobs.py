from typing import Any

from pydantic import AwareDatetime, Field

from app.accounts.access import ANALYST, VIEWER, who
from app.api.routing import Routes
from app.api.schemas import ApiRecord, ById, Page, Paging
from app.jobs import actions
from app.store import tables
from app.store.tables.jobs import JobState

routes = Routes("Jobs")


class ApiJob(ApiRecord):
    kind: str
    title: str
    user: str
    state: JobState
    stage: str
    progress: float = Field(description="From 0 to 1.")
    error: str | None
    dataset_id: int | None
    model_id: int | None
    result: dict[str, Any] = Field(description="What it made, such as the id of a `model` or a `run`.")
    started: AwareDatetime | None
    finished: AwareDatetime | None


class JobDetail(ApiJob):
    request: dict[str, Any]
    curves: dict[str, Any]
    log: str


class JobFilter(Paging):
    state: JobState | None = None


@routes.get("/jobs", VIEWER, Page[ApiJob])
def list_jobs(query: JobFilter) -> Any:
    """The jobs, the newest first."""
    return query.of(actions.newest_first().filter_by(**query.model_dump(include={"state"}, exclude_none=True)))


@routes.get("/jobs/<int:id>", VIEWER, JobDetail)
def get_job(path: ById) -> Any:
    """A job with its log. Ask until its state is done, failed or cancelled."""
    return path.find(tables.Job)


@routes.post("/jobs/<int:id>/cancel", ANALYST, ApiJob)
def cancel_job(path: ById) -> Any:
    """Cancel a job. One that has ended stays as it is."""
    actions.cancel_job(job := path.find(tables.Job), who())
    return job


@routes.post("/jobs/<int:id>/again", ANALYST, ApiJob, 202)
def run_again(path: ById) -> Any:
    """Ask for the same work as a job that has ended. It is refused if the job could only fail."""
    return actions.run_again(path.find(tables.Job), who())
