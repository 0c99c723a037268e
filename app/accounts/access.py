"""One guard for every route. A route that declares no role is closed to everyone."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from flask import Flask, abort, current_app, redirect, request, url_for
from flask_login import LoginManager, current_user

from app.accounts.users import Visitor

ANYONE, VIEWER, ANALYST, ADMIN = "anyone", "viewer", "analyst", "admin"
View = TypeVar("View", bound=Callable[..., Any])


def allow(role: str) -> Callable[[View], View]:
    """Declare the least role that may use a view."""

    def mark(view: View) -> View:
        view.role = role  # type: ignore[attr-defined]
        return view

    return mark


def declare(app: Flask, endpoints: Iterable[str], role: str) -> None:
    """Declare the least role for views that a library added."""
    app.extensions["roles"].update(dict.fromkeys(endpoints, role))


def role_for(app: Flask, endpoint: str) -> str | None:
    return getattr(app.view_functions[endpoint], "role", app.extensions["roles"].get(endpoint))


def may(role: str) -> bool:
    return role == ANYONE or (current_user.is_authenticated and current_user.user.may(role))


def who() -> str:
    return current_user.user.name


def from_script() -> bool:
    """Whether a page's script made the request, and so wants an error that it can show."""
    return "X-CSRFToken" in request.headers


def guard(app: Flask) -> None:
    app.extensions["roles"] = {}
    LoginManager(app).user_loader(Visitor.load)
    app.jinja_env.globals["may"] = may
    app.before_request(_check)


def _check() -> Any:
    if request.endpoint is None:
        return None
    role = role_for(current_app, request.endpoint)
    if role and may(role):
        return None
    if current_user.is_authenticated:
        abort(403, f"This needs the {role} role; ask an admin." if role else "This address is closed.")
    if request.method == "GET" and not from_script():
        return redirect(url_for("accounts.sign_in", next=request.full_path.rstrip("?")))
    return abort(401, "You are signed out; sign in and try again.")
