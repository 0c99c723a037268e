"""A request that is sent twice, by a reload, a double click or a retry, is carried out once.

A form's key comes from the `csrf` macro, and a program's from the Idempotency-Key header.
"""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from flask import Flask, Response, flash, g, redirect, request

from app.accounts.access import VIEWER, bearer, from_script, may, who
from app.store.database import db, now, take_lock
from app.store.tables.site import Submission
from app.web.concurrent_edits import StaleError
from app.web.forms import local_url

KEPT = timedelta(days=7)
WAIT_SECONDS = 20


def install(app: Flask) -> None:
    app.add_template_global(lambda: secrets.token_urlsafe(12), "submission_key")
    app.before_request(_claim)
    app.after_request(_record)


def _claim() -> Any:
    if not (digest := _digest()):
        return None
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        take_lock(f"submission {digest}")
        if not (earlier := db.session.get(Submission, digest, populate_existing=True)):
            db.session.execute(sa.delete(Submission).where(Submission.created < now() - KEPT))
            db.session.add(Submission(digest=digest))
            db.session.commit()
            g.submission = digest
            return None
        db.session.commit()
        if earlier.location is not None or time.monotonic() > deadline:
            return _answer_again(earlier)
        # The first request may yet be refused, and then this one is tried.
        time.sleep(0.1)


def _digest() -> str | None:
    """The key together with the request, so that a form that is corrected and sent again counts as new."""
    if request.method != "POST" or not (bearer() or may(VIEWER)):
        return None
    if from_script():
        key, content = request.headers.get("Idempotency-Key"), []
    else:
        key, content = request.form.get("submission"), list(request.form.items(multi=True))
    return key and hashlib.sha256(json.dumps([who(), key, request.full_path, content]).encode()).hexdigest()


def _answer_again(earlier: Submission) -> Any:
    if earlier.location is None:
        raise StaleError("The same request is still running or was interrupted. See whether it took effect.")
    if from_script():
        raise StaleError("A request with this Idempotency-Key was already accepted, so it was not carried out again.")
    if not earlier.location:
        flash("That form was already sent, so nothing was done again. A secret is shown only the first time.", "info")
    return redirect(earlier.location or local_url(request.referrer or "/"), 303)


def _record(response: Response) -> Response:
    """Keep the claim if the request did its work. A refusal or a download can be asked for again."""
    if digest := g.pop("submission", None):
        repeatable = response.status_code >= 400 or g.get("refused") or "Content-Disposition" in response.headers
        change = sa.delete(Submission) if repeatable else sa.update(Submission).values(location=response.location or "")
        # The view's own answer must reach the user even if the database has just gone away.
        with suppress(sa.exc.OperationalError):
            db.session.rollback()
            db.session.execute(change.filter_by(digest=digest))
            db.session.commit()
    return response
