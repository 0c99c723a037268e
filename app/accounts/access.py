"""One guard for every route. A route that declares no role is closed to everyone."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from flask import Flask, abort, current_app, g, redirect, request, url_for
from flask_login import LoginManager, current_user

from app.accounts import tokens
from app.accounts.users import SignedInUser
from app.store.tables.accounts import DEMOTED, SENSOR_OWNER, Token

ANYONE, VIEWER, ANALYST, ADMIN = "anyone", "viewer", "analyst", "admin"
API = "/api/v1"
"""The only URL prefix under which a token is accepted."""
View = TypeVar("View", bound=Callable[..., Any])


def allow(role: str, *, for_sensors: bool = False) -> Callable[[View], View]:
    """Declare the least role that may use a view, and whether a sensor's token may too."""

    def mark(view: View) -> View:
        view.role, view.for_sensors = role, for_sensors  # type: ignore[attr-defined]
        return view

    return mark


def declare(app: Flask, endpoints: Iterable[str], role: str) -> None:
    """Declare the least role for views that a library added."""
    app.extensions["roles"].update(dict.fromkeys(endpoints, role))


def role_for(app: Flask, endpoint: str) -> str | None:
    return getattr(app.view_functions[endpoint], "role", app.extensions["roles"].get(endpoint))


def bearer() -> Token | None:
    """The request's API token. If there is one, any session cookie is ignored."""
    return g.get("bearer")


def may(role: str, *, for_sensors: bool = False) -> bool:
    if role == ANYONE:
        return True
    if token := bearer():
        return token.may(role, for_sensors=for_sensors)
    return current_user.is_authenticated and current_user.user.may(role)


def who() -> str:
    return (bearer() or current_user).user.name


def in_api() -> bool:
    return f"{request.path}/".startswith(f"{API}/")


def from_script() -> bool:
    """Whether a program or a page's script made the request, and so wants an error as JSON."""
    return in_api() or "X-CSRFToken" in request.headers


def guard(app: Flask) -> None:
    app.extensions["roles"] = {}
    LoginManager(app).user_loader(SignedInUser.load)
    app.jinja_env.globals["may"] = may
    app.before_request(_check)


def _working_token(secret: str) -> Token:
    token = tokens.find(secret) or abort(401, "This token is unknown.")
    if token.state == DEMOTED:
        abort(403, f"This token does not work, because its owner no longer has the {SENSOR_OWNER} role.")
    if token.state != "active":
        abort(401, f"This token no longer works: {token.state}.")
    tokens.note_use(token)
    return token


def _check() -> Any:
    g.bearer = None
    if request.endpoint is None:
        return None
    # A proxy's own Basic sign-in may come with a browser's requests.
    if in_api() and (given := request.authorization) and given.type == "bearer":
        g.bearer = _working_token(given.token or "")
    role = role_for(current_app, request.endpoint)
    if role and may(role, for_sensors=getattr(current_app.view_functions[request.endpoint], "for_sensors", False)):
        return None
    if bearer() or current_user.is_authenticated:
        abort(403, f"This needs the {role} role; ask an admin." if role else "This address is closed.")
    if in_api():
        abort(401, "Send a token in the header Authorization: Bearer TOKEN.")
    if request.method == "GET" and not from_script():
        return redirect(url_for("accounts.sign_in", next=request.full_path.rstrip("?")))
    return abort(401, "You are signed out; sign in and try again.")
