from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ANALYST, VIEWER, allow, who
from app.store.database import db, now
from app.store.tables import Incident, Suppression
from app.suppressions import rules
from app.triage.changes import owners
from app.wording import count
from ml.errors import InputError

pages = Blueprint("suppressions", __name__, url_prefix="/suppressions")
pages.add_app_template_filter(rules.describe, "as_rule")


@pages.get("")
@allow(VIEWER)
def index() -> str:
    ended = Suppression.lifted | (Suppression.expires <= now())
    query = sa.select(Suppression).order_by(ended, Suppression.id.desc())
    return render_template(
        "suppressions/index.html", page=db.paginate(query, per_page=forms.PAGE_SIZE, error_out=False)
    )


@pages.route("/new", methods=["GET", "POST"])
@allow(ANALYST)
def new() -> Any:
    """A rule is made only from the very fields that were last previewed."""
    incident = db.session.get(Incident, request.args.get("incident", 0, int))
    proposed = rules.pattern_of(incident) if incident else {}
    pattern, problem = None, None
    try:
        if request.method == "POST":
            pattern = forms.options_from_form(rules.Pattern)
            if "make" in request.form and request.form["previewed"] == pattern.model_dump_json():
                made = rules.suppress(forms.options_from_form(rules.Rule), who())
                flash(f"Suppressed {count(made.hits, 'incident')}, and what matches from now on.", "success")
                return redirect(url_for("triage.index" if incident else ".index"))
            problem = (
                "The fields changed, so here is their preview. Suppress again." if "make" in request.form else None
            )
        elif proposed:
            pattern = forms.validated(rules.Pattern, proposed)
    except InputError as error:
        problem = str(error)
    page = render_template(
        "suppressions/new.html",
        options=rules.Rule,
        current={"reason": "", "owner": who(), "days": 30, **dict.fromkeys(rules.Pattern.model_fields), **proposed},
        pattern=pattern,
        preview=pattern and rules.preview(pattern),
        owners=owners(),
        families=db.session.scalars(sa.select(Incident.family).distinct().order_by(Incident.family)).all(),
        problem=problem,
    )
    return page, 400 if problem and request.method == "POST" else 200


@pages.post("/<int:rule_id>/<any(end, undo):how>")
@allow(ANALYST)
def end(rule_id: int, how: str) -> Any:
    returned = rules.end(db.get_or_404(Suppression, rule_id), who(), give_back=how == "undo")
    flash("The rule has ended." + f" It gave back {count(returned, 'incident')}." * (how == "undo"), "success")
    return redirect(url_for(".index"))
