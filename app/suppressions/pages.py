from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app.accounts.access import ANALYST, VIEWER, allow, who
from app.store.database import db, now
from app.store.tables import Incident, Suppression
from app.suppressions import rules
from app.triage.changes import owners, refuse_changed
from app.web import forms
from app.web.concurrent_edits import StaleError
from app.web.formatting import count
from ml.errors import InputError

pages = Blueprint("suppressions", __name__, url_prefix="/suppressions")
pages.add_app_template_filter(rules.describe, "as_rule")


@pages.get("")
@allow(VIEWER)
def index() -> str:
    ended = Suppression.lifted | (Suppression.expires <= now())
    query = sa.select(Suppression).order_by(ended, Suppression.id.desc())
    page = db.paginate(query, per_page=forms.PAGE_SIZE, error_out=False)
    return render_template("suppressions/index.html", page=page, hidden=rules.hidden_counts())


@pages.route("/new", methods=["GET", "POST"])
@allow(ANALYST)
def new() -> Any:
    """A rule is made only from the very fields that were last previewed."""
    incident = db.session.get(Incident, request.args.get("incident", 0, int))
    proposed = rules.pattern_of(incident) if incident else {}
    pattern, problem, status = None, None, 400
    try:
        if request.method == "POST":
            pattern = forms.options_from_form(rules.SuppressionPattern)
            if "make" in request.form and request.form["previewed"] == pattern.model_dump_json():
                as_of = forms.options_from_form(rules.PreviewedSuppression).as_of
                made = rules.suppress(forms.options_from_form(rules.SuppressionOptions), who(), as_of)
                flash(f"Suppressed {count(made.hits, 'incident')}, and what matches from now on.", "success")
                return redirect(url_for("triage.index" if incident else ".index"))
            problem = (
                "The fields changed, so here is their preview. Suppress again." if "make" in request.form else None
            )
        elif incident:
            pattern = forms.validated(rules.SuppressionPattern, proposed)
            if incident.revision != request.args.get("revision", incident.revision, int):
                refuse_changed(Incident.id == incident.id)
    except InputError as error:
        db.session.rollback()
        problem, status = str(error), 409 if isinstance(error, StaleError) else 400
    page = render_template(
        "suppressions/new.html",
        options=rules.SuppressionOptions,
        current={
            "reason": "",
            "owner": who(),
            "days": 30,
            **dict.fromkeys(rules.SuppressionPattern.model_fields),
            **proposed,
            **(rules.terms_for(incident) if incident else {}),
        },
        pattern=pattern,
        preview=pattern and rules.preview(pattern),
        owners=owners(),
        families=db.session.scalars(sa.select(Incident.family).distinct().order_by(Incident.family)).all(),
        problem=problem,
    )
    return page, status if problem and request.method == "POST" else 200


@pages.post("/<int:rule_id>/<any(end, undo):how>")
@allow(ANALYST)
def end(rule_id: int, how: str) -> Any:
    given = rules.end(db.get_or_404(Suppression, rule_id), who(), give_back=how == "undo")
    sentences = {
        "The rule has ended.": True,
        f"It gave back {count(given.returned, 'incident')}.": how == "undo",
        f"The daily budget holds back {given.held:,} of them.": given.held,
        f"Another rule still hides {count(given.still_hidden, 'incident')}.": given.still_hidden,
    }
    flash(" ".join(filter(sentences.get, sentences)), "warning" if given.still_hidden else "success")
    return redirect(url_for(".index"))
