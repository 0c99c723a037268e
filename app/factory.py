"""The web application."""

from importlib import import_module
from importlib.resources import files as package_files
from typing import Any

from flask import Flask, Response, flash, jsonify, redirect, render_template, request, send_file
from flask_bootstrap import Bootstrap5
from flask_wtf.csrf import CSRFProtect
from werkzeug.exceptions import HTTPException

from app import hardening, wording
from app.accounts import access
from app.api import mounting as api
from app.dashboard.dash_app import add_dash
from app.forms import admit_upload, local_url
from app.navigation import navigation
from app.settings import Settings
from app.store.database import db, migrate, store_app
from app.store.files import secret_key
from ml.errors import InputError

FEATURES = (
    *("accounts", "dashboard", "datasets", "destinations", "evidence", "explanations", "exports", "flows", "hosts"),
    *("jobs", "learning", "models", "operations", "search", "sensors", "studies", "suppressions", "triage"),
)
"""The packages whose `pages` module has a blueprint."""
MOST_FORM_BYTES = 4 << 20


def create_app(settings: Settings | None = None) -> Flask:
    settings = settings or Settings()
    app = store_app(settings)
    with app.app_context():
        migrate()
        app.secret_key = secret_key()
    app.config.update(MAX_CONTENT_LENGTH=MOST_FORM_BYTES, MAX_FORM_PARTS=20_000)
    hardening.install(app, settings)
    # The guard comes first, so that nothing else, Dash included, acts on a request that it would refuse.
    access.guard(app)
    app.before_request(admit_upload)
    CSRFProtect(app)
    Bootstrap5(app)
    access.declare(app, ("static", "bootstrap.static"), access.ANYONE)
    wording.install(app)
    app.add_template_global(navigation)
    for feature in FEATURES:
        app.register_blueprint(import_module(f"app.{feature}.pages").pages)
    api.install(app)
    add_dash(app)

    @app.get("/healthz")
    @access.allow(access.ANYONE)
    def health() -> dict[str, str]:
        db.session.execute(db.select(1))
        return {"status": "ok"}

    @app.get("/plotly.min.js")
    @access.allow(access.ANYONE)
    def plotly_script() -> Response:
        return send_file(str(package_files("plotly") / "package_data" / "plotly.min.js"), max_age=3600)

    app.register_error_handler(InputError, _refused)
    app.register_error_handler(HTTPException, _failed)
    # An id in an address can be larger than the database's integers.
    app.register_error_handler(OverflowError, lambda _: _answer("There is nothing at this address.", 404))
    return app


def _refused(error: InputError) -> Any:
    db.session.rollback()
    if request.method == "POST" and request.referrer and not access.from_script():
        flash(str(error), "danger")
        return redirect(local_url(request.referrer), 303)
    return _answer(str(error), 400)


def _failed(error: HTTPException) -> Any:
    sentences = {
        404: "There is nothing at this address. It may have been deleted.",
        500: "Flowglass hit a fault of its own. The details are in the server's output.",
    }
    return _answer(sentences.get(error.code or 500, error.description or ""), error.code or 500)


def _answer(sentence: str, status: int) -> Any:
    return jsonify(error=sentence) if access.from_script() else render_template("error.html", sentence=sentence), status
