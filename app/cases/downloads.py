"""A case as a file: its report, or its indicators."""

import json

from flask import Response, render_template

from app.accounts.access import who
from app.cases import stix
from app.cases.changes import history_of
from app.cases.figures import host_graph, tactic_timeline
from app.cases.queue import CaseSummary
from app.cases.story import story_of
from app.store.database import db, now
from app.store.site import audit


def report(case: CaseSummary) -> Response:
    story = story_of(case)
    text = render_template(
        "cases/report.html",
        case=case,
        story=story,
        timeline=tactic_timeline(story.steps),
        graph=host_graph(story),
        indicators=stix.indicators_of(case),
        history=history_of([each.id for each in story.incidents]),
        written=now(),
    )
    return _download(case, "a report", text, "text/html", ".html")


def indicators(case: CaseSummary) -> Response:
    return _download(case, "STIX", json.dumps(stix.bundle(case), indent=1) + "\n", stix.MEDIA_TYPE, ".stix.json")


def _download(case: CaseSummary, form: str, text: str, media_type: str, suffix: str) -> Response:
    audit(who(), f"exported a case as {form}", f"case {case.id}")
    db.session.commit()
    saved_as = {"Content-Disposition": f"attachment; filename=flowglass-case-{case.id}{suffix}"}
    return Response(text, mimetype=media_type, headers=saved_as)
