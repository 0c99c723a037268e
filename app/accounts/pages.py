import hmac
import secrets
from typing import Any

from flask import Blueprint, abort, flash, redirect, render_template, request, session, url_for
from flask.blueprints import BlueprintSetupState
from flask_login import current_user
from werkzeug.exceptions import TooManyRequests

from app.accounts import audit_log, login_throttle, oidc, password_resets, sessions, tokens, users
from app.accounts.access import ADMIN, ANYONE, VIEWER, allow, who
from app.accounts.settings import SignInSettings, sign_in_settings
from app.store.database import db, now
from app.store.tables import ROLES, User
from app.store.tables.accounts import Token
from app.web import concurrent_edits
from app.web.formatting import zone
from app.web.forms import PAGE_SIZE, local_url, options_from_form, options_from_query, validated
from ml.errors import InputError

pages = Blueprint("accounts", __name__)


@pages.record_once
def _read_settings(state: BlueprintSetupState) -> None:
    state.app.extensions["sign-in"] = SignInSettings()


@pages.route("/welcome/<token>", methods=["GET", "POST"])
@allow(ANYONE)
def welcome(token: str) -> Any:
    if not hmac.compare_digest((users.first_admin_path() or "").encode(), request.path.encode()):
        abort(410, "This link has been used, or is not the one that Flowglass printed. Sign in instead.")
    if request.method != "POST":
        return render_template("accounts/welcome.html")
    _let_in(users.create_first_admin(validated(users.NewUser, request.form.to_dict())), "signed in")
    return redirect(url_for("dashboard.index"))


@pages.route("/sign-in", methods=["GET", "POST"])
@allow(ANYONE)
def sign_in() -> Any:
    if request.method != "POST":
        return _sign_in_page()
    try:
        user = login_throttle.authenticate(request.form["name"], request.form["password"])
    except TooManyRequests as error:
        return _sign_in_page(error.description), 429, {"Retry-After": error.retry_after}
    if user is None:
        return _sign_in_page("That name and password do not match."), 401
    _let_in(user, "signed in")
    return redirect(local_url(request.args.get("next", "/")))


@pages.get("/sign-in/oidc")
@allow(ANYONE)
def to_provider() -> Any:
    # The session is a cookie, and has room for little.
    session["next"] = local_url(request.args.get("next", "/"))[:1000]
    try:
        return oidc.leave_for_provider()
    except InputError as error:
        return _sign_in_page(str(error), session["next"]), 400


@pages.get("/sign-in/oidc/callback")
@allow(ANYONE)
def back_from_provider() -> Any:
    target = session.get("next", "/")
    try:
        user = oidc.returning_user()
    except InputError as error:
        db.session.rollback()
        return _sign_in_page(str(error), target), 400
    sessions.begin(user, "signed in through the identity provider")
    return redirect(target)


@pages.post("/sign-out")
@allow(VIEWER)
def sign_out() -> Any:
    sessions.end()
    return redirect(url_for(".sign_in"))


@pages.route("/reset/<token>", methods=["GET", "POST"])
@allow(ANYONE)
def reset(token: str) -> Any:
    user = password_resets.holder_of(token) or abort(410, password_resets.SPENT)
    if request.method != "POST":
        return render_template("accounts/reset.html", user=user)
    password_resets.redeem(user, token, request.form["password"])
    _let_in(user, "reset their password with a link")
    return redirect(url_for("dashboard.index"))


@pages.route("/account", methods=["GET", "POST"])
@allow(VIEWER)
def account() -> Any:
    if request.method != "POST":
        return render_template("accounts/account.html", zones=users.time_zones())
    user = login_throttle.authenticate(who(), request.form["current"])
    if user is None:
        raise InputError("That is not your current password.")
    worked = tokens.working(user)
    users.set_password(user, request.form["password"], user.name)
    _let_in(user, "changed their password")
    flash("Your password is changed, and your other sessions have ended.", "success")
    _tell_of_stopped(worked)
    return redirect(url_for(".account"))


@pages.post("/account/display")
@allow(VIEWER)
def display() -> Any:
    users.lock(user := current_user.user)
    current = users.DisplayOptions(time_zone=user.time_zone, theme=user.theme)
    users.set_display(user, concurrent_edits.merged(options_from_form(users.DisplayOptions), current))
    flash("Saved your time zone and theme.", "success")
    return redirect(url_for(".account"))


@pages.route("/users", methods=["GET", "POST"])
@allow(ADMIN)
def index() -> Any:
    if request.method != "POST":
        return _users_page(request.args.get("made"))
    user = users.create_user(validated(users.NewUser, request.form.to_dict()), who())
    flash(f"{user.name} can now sign in.", "success")
    return redirect(url_for(".index"))


@pages.post("/users/<int:user_id>")
@allow(ADMIN)
def change(user_id: int) -> Any:
    user, form = db.get_or_404(User, user_id), request.form
    if user.name == who():
        raise InputError("Another admin must change your role, so that there is always one admin.")
    asked = {"role": form["role"], "enabled": "enabled" in form, "password": form.get("password") or None}
    users.lock(user)
    current = validated(users.UserChange, {"role": user.role, "enabled": user.enabled})
    worked = tokens.working(user)
    users.change_user(user, concurrent_edits.merged(validated(users.UserChange, asked), current), who())
    flash(
        f"Saved {user.name}, who has the {user.role} role and is {'enabled' if user.enabled else 'disabled'}.",
        "success",
    )
    _tell_of_stopped(worked)
    return redirect(url_for(".index"))


@pages.route("/users/<int:user_id>/reset", methods=["GET", "POST"])
@allow(ADMIN)
def make_reset(user_id: int) -> Any:
    # The page that shows the link has this address, and a form that is refused there returns to it.
    if request.method != "POST":
        return redirect(url_for(".index"))
    user, seed = db.get_or_404(User, user_id), secrets.token_urlsafe()
    replacing = user.reset_until and user.reset_until > now()
    password_resets.issue_reset(user, who(), sessions.derived_secret(seed))
    if replacing:
        flash(f"An earlier link for {user.name} no longer works. Give them this one.", "warning")
    # A form that is sent again is led to this address, and so shows the same link.
    return _users_page(seed), 201, {"Location": url_for(".index", made=seed)}


@pages.get("/audit")
@allow(ADMIN)
def audit() -> Any:
    wanted = options_from_query(audit_log.AuditFilter)
    page = db.paginate(audit_log.entries(wanted, zone()), per_page=PAGE_SIZE, error_out=False)
    return render_template("accounts/audit.html", page=page, wanted=wanted, actors=audit_log.actors())


def _let_in(user: User, action: str) -> None:
    sessions.begin(user, action)
    login_throttle.remember_browser(user)


def _sign_in_page(problem: str | None = None, target: str | None = None) -> str:
    shown = {"no_users": bool(users.first_admin_path()), "single_sign_on": bool(sign_in_settings().oidc_issuer)}
    return render_template("accounts/sign_in.html", problem=problem, target=target or request.args.get("next"), **shown)


def _users_page(seed: str | None) -> str:
    secret = sessions.derived_secret(seed) if seed else ""
    return render_template(
        "accounts/users.html",
        users=db.session.scalars(users.everyone()).all(),
        roles=ROLES,
        groups=sign_in_settings().groups,
        resetting=password_resets.holder_of(secret),
        link=url_for(".reset", token=secret, _external=True),
        hours=password_resets.HOURS,
    )


def _tell_of_stopped(worked: list[Token]) -> None:
    if stopped := [token.name for token in worked if token.state != "active"]:
        flash(f"These API tokens no longer work: {', '.join(stopped)[:500]}.", "warning")
