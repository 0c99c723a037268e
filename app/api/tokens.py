"""The page on which a user makes and revokes tokens."""

from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask_login import current_user

from app.accounts import tokens
from app.accounts.access import ADMIN, VIEWER, allow, may, who
from app.store.database import db
from app.store.tables.tokens import Token
from app.web import forms

pages = Blueprint("tokens", __name__, url_prefix="/tokens")


@pages.route("", methods=["GET", "POST"])
@allow(VIEWER)
def index() -> str:
    # The secret is in the answer to the POST itself, since a flashed message would put it in a cookie.
    made = request.method == "POST" and tokens.issue(forms.options_from_form(tokens.TokenOptions), current_user.user)
    page = db.paginate(visible_tokens(), per_page=forms.PAGE_SIZE, error_out=False)
    return render_template("api/tokens.html", page=page, made=made)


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
