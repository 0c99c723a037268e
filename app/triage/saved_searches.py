"""Searches saved under a name."""

from collections.abc import Sequence
from urllib.parse import urlencode

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.store.database import db
from app.store.tables import SavedView, User
from app.triage.search import Search
from ml.errors import InputError

MOST_VIEWS = 100


class ViewOptions(BaseModel):
    name: str = Field(min_length=1, max_length=60, pattern=r"^[^\x00]*$")
    shared: bool = Field(default=False, description="Whether colleagues see it too.")


def views_of(user: str) -> Sequence[SavedView]:
    visible = sa.select(SavedView).where((SavedView.user == user) | SavedView.shared)
    return db.session.scalars(visible.order_by(SavedView.name)).all()


def save_view(options: ViewOptions, search: Search, user: str) -> SavedView:
    """Save a search. It replaces the user's view of the same name."""
    own = {view.name: view for view in views_of(user) if view.user == user}
    if options.name not in own and len(own) >= MOST_VIEWS:
        raise InputError(f"You have {MOST_VIEWS} saved views; delete one first.")
    view = own.get(options.name) or SavedView(user=user, name=options.name)
    view.query, view.shared = urlencode(search.arguments()), options.shared
    db.session.add(view)
    db.session.commit()
    return view


def delete_view(view: SavedView, user: str) -> None:
    if view.user != user and not db.session.scalar(sa.select(User.id).filter_by(name=user, role="admin")):
        raise InputError(f"Only {view.user} or an admin can delete this view.")
    db.session.delete(view)
    db.session.commit()
