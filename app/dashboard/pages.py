from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.charts.dash_components import dash_page
from app.dashboard.summary import TOP, Scope
from app.jobs.actions import request_demo
from app.jobs.queue import ACTIVE
from app.store.database import db
from app.store.incidents import runs_with_incidents
from app.store.tables import Dataset, Job, Run, Sensor, StoredModel
from app.web import forms

pages = Blueprint("dashboard", __name__)


@pages.get("/")
@allow(VIEWER)
def index() -> str:
    if not _exists(Run.kind.in_(("scoring", "sensor"))) and not _exists(Sensor.id > 0):
        return render_template(
            "first_steps.html",
            uploaded=_exists(Dataset.state == "ready"),
            trained=_exists(StoredModel.id > 0),
            working=db.session.scalars(
                sa.select(Job).where(ACTIVE, Job.kind.in_(("demo", "read", "score"))).order_by(Job.id).limit(TOP)
            ).all(),
        )
    scope = forms.options_from_query(Scope)
    return dash_page(
        "dashboard.html",
        synthetic=_exists(Run.synthetic),
        scope=scope,
        search=scope.search(),
        runs=runs_with_incidents(),
    )


@pages.post("/demo")
@allow(ANALYST)
def demo() -> Any:
    if request_demo(who()) is None:
        flash("The demo is already here. Delete its datasets to make it again.", "info")
    return redirect(url_for(".index"))


def _exists(condition: Any) -> bool:
    return bool(db.session.scalar(sa.select(sa.exists().where(condition))))
