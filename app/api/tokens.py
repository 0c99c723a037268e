"""The page on which a user makes and revokes tokens."""

import secrets
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask_login import current_user

from app.accounts import tokens
from app.accounts.access import ADMIN, VIEWER, allow, may, who
from app.accounts.sessions import derived_secret
from app.store.database import db, now
from app.store.tables.accounts import Token
from app.web import forms

pages = Blueprint("tokens", __name__, url_prefix="/tokens")
SHOWN_FOR = timedelta(minutes=10)


@pages.get("")
@allow(VIEWER)
def index() -> str:
    return _page(request.args.get("made"))


@pages.post("")
@allow(VIEWER)
def make() -> Any:
    lasting = {"days": None, "never_expires": True} if request.form.get("days") == "never" else {}
    options, seed = forms.options_from_form(tokens.TokenOptions, "", **lasting), secrets.token_urlsafe()
    tokens.issue(options, current_user.user, derived_secret(seed))
    # A form that is sent again is led to this address, and so shows the same token.
    return _page(seed), 201, {"Location": url_for(".index", made=seed)}


@pages.post("/<int:token_id>/revoke")
@allow(VIEWER)
def revoke(token_id: int) -> Any:
    tokens.revoke(token := token_or_404(token_id), who())
    flash(f"Revoked {token.name}.", "success")
    return redirect(url_for(".index"))


def visible_tokens() -> sa.Select[Token]:
    return tokens.tokens_of(None if may(ADMIN) else who())


def token_or_404(token_id: int) -> Token:
    return db.first_or_404(visible_tokens().where(Token.id == token_id))


def _page(seed: str | None) -> str:
    secret = tokens.PREFIX + derived_secret(seed) if seed else ""
    token = tokens.find(secret)
    made = token if token and token.state == "active" and now() - token.created < SHOWN_FOR else None
    page = db.paginate(visible_tokens(), per_page=forms.PAGE_SIZE, error_out=False)
    return render_template("api/tokens.html", page=page, made=made, secret=secret)
