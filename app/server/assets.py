"""Scripts, styles and icons. A browser fetches each file once, and keeps it until its content changes."""

import re
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from flask import Flask, Response, current_app, request
from flask.sessions import SecureCookieSessionInterface
from markupsafe import Markup

YEAR_SECONDS = 365 * 86_400
ENDPOINTS = ("static", "bootstrap.static")
_DASH_SCRIPTS = "/dash/_dash-component-suites/"


class _Sessions(SecureCookieSessionInterface):
    def save_session(self, app: Flask, session: Any, response: Response) -> None:
        """Saving adds `Vary: Cookie`. The CSRF cookie changes with every page, so nothing kept would be used again."""
        if not is_asset(response):
            super().save_session(app, session, response)


def install(app: Flask) -> None:
    app.session_interface = _Sessions()
    app.add_template_global(icon_shapes)

    @app.url_defaults
    def add_version(endpoint: str, values: dict[str, Any]) -> None:
        if endpoint in ENDPOINTS:
            values["v"] = _version(endpoint, values["filename"])

    @app.after_request
    def keep(response: Response) -> Response:
        # During an upgrade, another machine's page may name a version that this one does not have.
        endpoint, found = request.endpoint or "", response.status_code == 200
        if endpoint in ENDPOINTS and found and request.args.get("v") == _version(endpoint, **request.view_args or {}):
            response.headers["Cache-Control"] = f"public, max-age={YEAR_SECONDS}, immutable"
        return response


def is_asset(response: Response) -> bool:
    return response.status_code in (200, 206, 304) and (request.endpoint or "").startswith((*ENDPOINTS, _DASH_SCRIPTS))


def icon_shapes(name: str) -> Markup:
    """One of Bootstrap's icons, for inside an `svg` element. A link to their file makes every page parse all 2,000."""
    return _icons(_path("bootstrap.static", "icons/bootstrap-icons.svg"))[name]


@cache
def _icons(path: Path) -> dict[str, Markup]:
    found = re.findall(r'<symbol [^>]*id="([^"]+)"[^>]*>(.*?)</symbol>', path.read_text(), re.DOTALL)
    return {name: Markup(shapes) for name, shapes in found}


def _path(endpoint: str, filename: str) -> Path:
    owner = current_app if endpoint == "static" else current_app.blueprints["bootstrap"]
    return Path(owner.static_folder or "", filename)


def _version(endpoint: str, filename: str) -> str:
    path = _path(endpoint, filename).resolve()
    return _digest(path, path.stat().st_mtime_ns) if path.is_file() else ""


@cache
def _digest(path: Path, _changed: int) -> str:
    return sha256(path.read_bytes()).hexdigest()[:12]
