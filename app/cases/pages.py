from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, flash, redirect, render_template, request, url_for
from pydantic import BaseModel, Field

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.cases import changes, downloads, queue
from app.cases.figures import host_graph, tactic_timeline
from app.cases.story import story_of
from app.store.database import db
from app.store.hosts import names_of
from app.store.tables import CaseMember, Change, Incident, Run
from app.triage import changes as triage
from app.triage.search import Id
from app.web import forms
from app.web.concurrent_edits import StaleError
from app.web.row_limit import with_row_limit
from ml.errors import InputError

pages = Blueprint("cases", __name__)
pages.add_app_template_global(queue.case_of)


class _CaseForm(BaseModel):
    case: str = Field(default="0:", pattern=r"^[0-9]{1,9}:[0-9-]*$")
    """The row at the queue's cursor, as `id:revision`."""
    revision: str = ""
    other: Id | None = None
    incidents: list[Id] = Field(default=[], max_length=triage.MOST_CHOSEN)


@pages.get("/cases")
@allow(VIEWER)
def index() -> str:
    search = forms.options_from_query(queue.CaseSearch)
    page = queue.CasePage(search, request.args.get("page", 1, int), forms.PAGE_SIZE)
    return render_template(
        "cases/index.html",
        search=search,
        page=page,
        names=names_of(host for case in page for host in case.hosts[:3]),
        runs={case.run_id: db.session.get(Run, case.run_id) for case in page},
        owners=triage.owners(),
    )


@pages.post("/cases")
@allow(ANALYST)
def change_listed() -> Any:
    def act() -> Any:
        number, _, revision = forms.options_from_form(_CaseForm).case.partition(":")
        if not revision:
            raise InputError("Choose a case first.")
        back = url_for(".index", **_context(), page=request.args.get("page", type=int), at=request.form.get("at"))
        _tell(changes.change_case(int(number), revision, _action(), who()), int(number), back)
        return redirect(back)

    return _or_again(act, index)


@pages.get("/cases/<int:case_id>")
@allow(VIEWER)
def show(case_id: int) -> Any:
    case = queue.find_case(case_id)
    if case.id != case_id and request.method == "GET":
        return redirect(url_for(".show", case_id=case.id))
    told = _told(case, with_events=False)
    return render_template(
        "cases/show.html",
        **told,
        run=db.session.get(Run, case.run_id),
        context=_context(),
        history=changes.history_of([each.id for each in told["story"].incidents]),
        owners=triage.owners(),
    )


@pages.get("/cases/<int:case_id>/story")
@allow(VIEWER)
@with_row_limit
def story(case_id: int) -> str:
    return render_template("cases/story.html", **_told(queue.find_case(case_id), with_events=True))


@pages.get("/cases/<int:case_id>/opening")
@allow(VIEWER)
@with_row_limit
def opening(case_id: int) -> str:
    return render_template("cases/opening.html", story=story_of(queue.find_case(case_id)))


@pages.app_template_global()
def urgent_cases(run: Run, most: int) -> list[queue.CaseSummary]:
    """Those of a run that are about an inside host."""
    return queue.most_urgent([Incident.run_id == run.id, CaseMember.host.is_not(None)], most)


@pages.post("/cases/<int:case_id>")
@allow(ANALYST)
def change_one(case_id: int) -> Any:
    def act() -> Any:
        action, here = _action(), url_for(".show", case_id=case_id, **_context())
        _tell(changes.change_case(case_id, request.form["revision"], action, who()), case_id, here)
        if action.action not in ("verdict", "archive") or action.verdict == "undecided":
            return redirect(here)
        urgent = queue.most_urgent(forms.options_from_query(queue.CaseSearch).conditions(), 2)
        following = next((case.id for case in urgent if case.id != case_id and case.waiting), None)
        return redirect(url_for(".show" if following else ".index", case_id=following, **_context()))

    return _or_again(act, lambda: show(case_id))


@pages.post("/cases/<int:case_id>/merge")
@allow(ANALYST)
def merge(case_id: int) -> Any:
    def act() -> Any:
        if not (form := forms.options_from_form(_CaseForm)).other:
            raise InputError("Give the number of the case to merge into this one.")
        changes.merge_cases(case_id, form.revision, form.other, who())
        flash(f"Case {form.other} is now part of this one.", "success")
        return redirect(url_for(".show", case_id=case_id))

    return _or_again(act, lambda: show(case_id))


@pages.post("/cases/<int:case_id>/split")
@allow(ANALYST)
def split(case_id: int) -> Any:
    def act() -> Any:
        form = forms.options_from_form(_CaseForm)
        new = changes.split_case(case_id, form.revision, form.incidents, who())
        flash(f"This is case {new}, split from case {case_id}.", "success")
        return redirect(url_for(".show", case_id=new))

    return _or_again(act, lambda: show(case_id))


@pages.post("/cases/changes/<int:change_id>/undo")
@allow(ANALYST)
def undo(change_id: int) -> Any:
    change = db.get_or_404(Change, change_id)
    undoing = triage.undo(change, who())
    left = change.incidents - undoing.incidents
    more = f" {left:,} that someone has changed since stay as they are." * bool(left)
    flash({"message": f"You {triage.summary(undoing)}.{more}"}, "done")  # type: ignore[arg-type]
    return redirect(forms.local_url(request.args.get("back") or url_for(".index")))


@pages.get("/cases/<int:case_id>/report")
@allow(VIEWER)
def report(case_id: int) -> Response:
    return downloads.report(queue.find_case(case_id))


@pages.get("/cases/<int:case_id>/stix")
@allow(VIEWER)
def indicators(case_id: int) -> Response:
    return downloads.indicators(queue.find_case(case_id))


def _told(case: queue.CaseSummary, *, with_events: bool) -> dict[str, Any]:
    found = story_of(case, with_events=with_events)
    return {"case": case, "story": found, "timeline": tactic_timeline(found.steps), "graph": host_graph(found)}


def _context() -> dict[str, Any]:
    return forms.options_from_query(queue.CaseSearch).arguments()


def _action() -> triage.Action:
    action, _, value = request.form["do"].partition(":")
    named = {"verdict" if action == "verdict" else "owner": value} if value else {}
    return forms.options_from_form(triage.Action, action=action, **named)


def _tell(change: Change, case_id: int, back: str) -> None:
    undoing = url_for(".undo", change_id=change.id, back=back) if change.undoable else None
    flash({"message": f"Case {case_id}: you {triage.summary(change)}.", "undo": undoing}, "done")  # type: ignore[arg-type]


def _or_again(act: Callable[[], Any], page: Callable[[], Any]) -> Any:
    """A refused form is shown again in place, so that its note is not lost."""
    try:
        return act()
    except InputError as error:
        db.session.rollback()
        flash(str(error), "danger")
        return page(), 409 if isinstance(error, StaleError) else 400
