"""The web application."""

from importlib import import_module

from flask import Flask
from flask_bootstrap import Bootstrap5
from flask_wtf.csrf import CSRFProtect

from app.accounts import access
from app.api import mounting as api
from app.charts.style import for_page
from app.dashboard.dash_app import add_dash
from app.server import assets, error_pages, hardening, idempotency
from app.server.navigation import ACCOUNT, navigation
from app.settings import Settings
from app.store.database import db, migrate, store_app
from app.store.files import secret_key
from app.web import concurrent_edits, formatting
from app.web.forms import admit_upload

FEATURES = (
    *("accounts", "adaptation", "cases", "dashboard", "datasets", "destinations", "domains", "evidence"),
    *("explanations", "exports", "flows", "hosts", "jobs", "models", "operations", "search", "sensors", "studies"),
    *("suppressions", "threat_lists", "triage"),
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
    idempotency.install(app)
    Bootstrap5(app)
    assets.install(app)
    access.declare(app, assets.ENDPOINTS, access.ANYONE)
    formatting.install(app)
    app.jinja_env.globals.update(navigation=navigation, account_link=ACCOUNT)
    app.add_template_filter(for_page)
    app.add_template_filter(concurrent_edits.shown_json)
    for feature in FEATURES:
        app.register_blueprint(import_module(f"app.{feature}.pages").pages)
    api.install(app)
    add_dash(app)

    @app.get("/healthz")
    @access.allow(access.ANYONE)
    def health() -> dict[str, str]:
        db.session.execute(db.select(1))
        return {"status": "ok"}

    error_pages.install(app)
    return app
