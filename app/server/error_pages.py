"""What a person or a program is told when a request fails."""

from typing import Any

from flask import Flask, flash, g, jsonify, redirect, render_template, request
from flask_wtf.csrf import CSRFError
from werkzeug.exceptions import HTTPException, NotFound

from app.accounts.access import from_script, in_api
from app.store.database import db
from app.web.concurrent_edits import StaleError
from app.web.forms import local_url
from ml.errors import InputError

TITLES = {401: "Signed out", 403: "Not allowed", 404: "Not found", 410: "This link is spent", 413: "Too large"}
SENTENCES = {
    404: "There is nothing at this address. It may have been deleted.",
    413: "That is more than Flowglass takes in one request, so nothing was changed.",
    500: "Flowglass hit a fault of its own. The details are in the server's output.",
}
STALE_FORM = (
    "That page was from an earlier session, or this browser refuses cookies, so its CSRF token did not match. "
    "Open it afresh and try again."
)


def install(app: Flask) -> None:
    app.register_error_handler(InputError, _refused)
    app.register_error_handler(HTTPException, _failed)
    app.register_error_handler(CSRFError, lambda error: _failed(error) if in_api() else _answer(STALE_FORM, 400))
    # An id in an address can be larger than the database's integers.
    app.register_error_handler(OverflowError, lambda _: _failed(NotFound()))


def _refused(error: InputError) -> Any:
    db.session.rollback()
    g.refused = True
    if request.method == "POST" and request.referrer and not from_script():
        flash(str(error), "danger")
        return redirect(local_url(request.referrer), 303)
    return _answer(str(error), 409 if isinstance(error, StaleError) else 400)


def _failed(error: HTTPException) -> Any:
    status, sentence = error.code or 500, error.description or ""
    is_stock = sentence == type(error).description
    return _answer(SENTENCES.get(status, sentence) if is_stock else sentence, status)


def _answer(sentence: str, status: int) -> Any:
    if from_script():
        return jsonify(error=sentence), status
    back = request.referrer and local_url(request.referrer)
    return render_template("error.html", title=TITLES.get(status), sentence=sentence, back=back), status
