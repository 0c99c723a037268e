from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask_sqlalchemy.pagination import Pagination

from app.accounts.access import ADMIN, allow, who
from app.store.database import db
from app.store.tables import ThreatList
from app.store.threat_lists import all_lists
from app.threat_lists import actions
from app.web import forms
from app.web.concurrent_edits import StaleError, merged
from ml.errors import InputError

pages = Blueprint("threat_lists", __name__, url_prefix="/threat-lists")


class _EntryPages(Pagination):
    def _query_items(self) -> list[Any]:
        span = slice(self._query_offset, self._query_offset + self.per_page)
        entries, self._found = actions.find_entries(**self._query_args, span=span)
        return entries

    def _query_count(self) -> int:
        return self._found


@pages.route("", methods=["GET", "POST"])
@allow(ADMIN)
def index() -> Any:
    problem, status = None, 200
    if request.method == "POST":
        try:
            added = actions.add_feed(forms.options_from_form(actions.NewFeed), who())
            return redirect(url_for(".show", list_id=added.id))
        except InputError as error:
            problem, status = _refused(error)
    return render_template("threat_lists/index.html", lists=all_lists(), new=actions.NewFeed, problem=problem), status


@pages.put("/upload")
@allow(ADMIN)
def upload() -> dict[str, str]:
    return {"next": url_for(".show", list_id=actions.upload(request.args["name"], forms.receive, who()).id)}


@pages.route("/<int:list_id>", methods=["GET", "POST"])
@allow(ADMIN)
def show(list_id: int) -> Any:
    problem, status = None, 200
    if request.method == "POST":
        try:
            threat_list = actions.locked(list_id)
            timing = merged(forms.options_from_form(actions.ListTiming), actions.timing_of(threat_list))
            has_address = any(map(request.form.get, actions.ListAddress.model_fields))
            actions.change(
                threat_list, timing, forms.options_from_form(actions.ListAddress) if has_address else None, who()
            )
            flash("Saved.", "success")
            return redirect(url_for(".show", list_id=list_id))
        except InputError as error:
            problem, status = _refused(error)
    threat_list, wanted = db.get_or_404(ThreatList, list_id), forms.options_from_query(actions.EntryPage)
    page = render_template(
        "threat_lists/show.html",
        threat_list=threat_list,
        job=actions.last_job(threat_list),
        timing=actions.timing_of(threat_list),
        address=actions.ListAddress,
        wanted=wanted,
        page=_EntryPages(per_page=forms.PAGE_SIZE, error_out=False, threat_list=threat_list, wanted=wanted),
        problem=problem,
    )
    return page, status


@pages.post("/<int:list_id>/refresh")
@allow(ADMIN)
def refresh(list_id: int) -> Any:
    actions.refresh(actions.locked(list_id), who())
    return redirect(url_for(".show", list_id=list_id))


@pages.post("/<int:list_id>/delete")
@allow(ADMIN)
def delete(list_id: int) -> Any:
    actions.delete(actions.locked(list_id), who())
    flash("The list is deleted. Its incidents stay.", "success")
    return redirect(url_for(".index"))


def _refused(error: InputError) -> tuple[str, int]:
    db.session.rollback()
    return str(error), 409 if isinstance(error, StaleError) else 400
