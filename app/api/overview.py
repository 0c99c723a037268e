from typing import Any, Literal

from flask import abort
from pydantic import Field

from app.accounts.access import ADMIN, ANALYST, VIEWER, who
from app.api.jobs import ApiJob
from app.api.routing import Routes
from app.api.schemas import ApiSchema, Page, Paging
from app.dashboard.summary import DashboardSummary, Scope, summarise
from app.jobs.actions import request_demo
from app.operations.doctor import run_checks
from app.store.workers import worker_is_alive

routes = Routes("Overview")


class Dashboard(ApiSchema):
    summary: DashboardSummary
    worker_is_alive: bool = Field(description="Without a worker, no job runs and nothing is delivered.")


class Check(ApiSchema):
    check: str
    state: Literal["ok", "warning", "failed"]
    sentence: str


@routes.get("/dashboard", VIEWER, Dashboard)
def get_dashboard(query: Scope) -> Any:
    """The queue by severity and age, the trend, top hosts, families, verdicts and the handover."""
    return {"summary": summarise(query.search()), "worker_is_alive": worker_is_alive()}


@routes.get("/system", ADMIN, Page[Check])
def check_system(query: Paging) -> Any:
    """The quick checks of `flowglass doctor`."""
    return query.of(run_checks(thorough=False))


@routes.post("/demo", ANALYST, ApiJob, 202)
def make_demo() -> Any:
    """Fill every page from a synthetic capture."""
    return request_demo(who()) or abort(409, "The demo is already here. Delete its datasets to make it again.")
