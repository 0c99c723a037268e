import hmac
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, abort, flash, redirect, render_template, request, session, url_for
from flask_login import current_user, login_user

from app.accounts import users
from app.accounts.access import ADMIN, ANYONE, VIEWER, allow, who
from app.forms import local_url
from app.store.database import db
from app.store.site import audit
from app.store.tables import ROLES, User
from ml.errors import InputError

pages = Blueprint("accounts", __name__)


@pages.route("/welcome/<token>", methods=["GET", "POST"])
@allow(ANYONE)
def welcome(token: str) -> Any:
    if not hmac.compare_digest((users.first_admin_path() or "").encode(), request.path.encode()):
        abort(410, "This link has been used, or is not the one that Flowglass printed. Sign in instead.")
    if request.method == "GET":
        return render_template("accounts/welcome.html")
    user = users.add_user(request.form["name"], request.form["password"], ADMIN, first=True)
    audit(user.name, "made the first admin", user.name)
    db.session.commit()
    _begin_session(user)
    return redirect(url_for("dashboard.index"))


@pages.route("/sign-in", methods=["GET", "POST"])
@allow(ANYONE)
def sign_in() -> Any:
    if request.method == "POST":
        if user := users.authenticate(request.form["name"], request.form["password"]):
            _begin_session(user)
            return redirect(local_url(request.args.get("next", "/")))
        flash("That name and password do not match.", "danger")
    page = render_template("accounts/sign_in.html", no_users=bool(users.first_admin_path()))
    return page, 401 if request.method == "POST" else 200


@pages.post("/sign-out")
@allow(VIEWER)
def sign_out() -> Any:
    session.clear()
    return redirect(url_for(".sign_in"))


@pages.route("/account", methods=["GET", "POST"])
@allow(VIEWER)
def account() -> Any:
    if request.method == "GET":
        return render_template("accounts/account.html")
    if not users.authenticate(who(), request.form["current"]):
        raise InputError("That is not your current password.")
    users.set_password(current_user.user, request.form["password"])
    audit(who(), "changed their password", who())
    db.session.commit()
    _begin_session(current_user.user)
    flash("Your password is changed, and your other sessions have ended.", "success")
    return redirect(url_for(".account"))


@pages.route("/users", methods=["GET", "POST"])
@allow(ADMIN)
def index() -> Any:
    if request.method == "GET":
        everyone = db.session.scalars(sa.select(User).order_by(User.name))
        return render_template("accounts/users.html", users=everyone, roles=ROLES)
    user = users.add_user(request.form["name"], request.form["password"], request.form["role"])
    audit(who(), f"added a user as {user.role}", user.name)
    db.session.commit()
    flash(f"{user.name} can now sign in.", "success")
    return redirect(url_for(".index"))


@pages.post("/users/<int:user_id>")
@allow(ADMIN)
def change(user_id: int) -> Any:
    user = db.get_or_404(User, user_id)
    if user.name == who():
        raise InputError("Another admin must change your role, so that there is always one admin.")
    users.set_role(user, request.form["role"])
    user.enabled = "enabled" in request.form
    if password := request.form.get("password"):
        users.set_password(user, password)
    audit(who(), f"set a user to {user.role}, {'enabled' if user.enabled else 'disabled'}", user.name)
    db.session.commit()
    flash(f"Saved {user.name}.", "success")
    return redirect(url_for(".index"))


def _begin_session(user: User) -> None:
    session.clear()
    login_user(users.Visitor(user))
