from typing import Annotated, Any

from flask import abort
from pydantic import AwareDatetime, BeforeValidator, Field

from app.accounts import audit_log, password_resets, tokens, users
from app.accounts.access import ADMIN, ANALYST, VIEWER, may, who
from app.api.routing import Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, Page, Paging, fields
from app.api.tokens import token_or_404, visible_tokens
from app.store import tables

routes = Routes("Accounts")


class ApiUser(ApiRecord):
    name: str
    role: str
    enabled: bool
    time_zone: str
    theme: str


class Me(ApiUser):
    acting_as: str = Field(description="The role that this request has, which a token may lower.")


class ApiToken(ApiRecord):
    user: Annotated[str, BeforeValidator(lambda user: user.name)]
    name: str
    role: str
    acting_as: str = Field(description="Its role, or its owner's if that is now lower.")
    state: str = Field(description="active, expired, revoked, owner disabled or owner demoted.")
    expires: AwareDatetime | None
    last_used: AwareDatetime | None


class ResetLink(ApiSchema):
    path: str = Field(description=f"It works once, within {password_resets.HOURS} hours.")


class ApiAuditEntry(ApiRecord):
    user: str
    action: str
    subject: str


class PagedAudit(Paging, audit_log.AuditFilter):
    pass


@routes.get("/me", VIEWER, Me)
def get_me() -> Any:
    """Whom the request acts for."""
    return fields(users.named(who()), Me, acting_as=next(filter(may, (ADMIN, ANALYST, VIEWER))))


@routes.put("/me/display", VIEWER)
def set_display(body: users.DisplayOptions) -> None:
    """Set the time zone and theme of your pages. Omitted fields keep their values."""
    users.set_display(users.named(who()) or abort(404), body)


@routes.get("/tokens", VIEWER, Page[ApiToken])
def list_tokens(query: Paging) -> Any:
    """Your tokens or, for an admin, everyone's. A token cannot make another."""
    return query.of(visible_tokens())


@routes.delete("/tokens/<int:id>", VIEWER)
def revoke_token(path: ById) -> None:
    """Revoke a token of your own. An admin may revoke any."""
    tokens.revoke(token_or_404(path.id), who())


@routes.get("/users", ADMIN, Page[ApiUser])
def list_users(query: Paging) -> Any:
    """The users, by name."""
    return query.of(users.everyone())


@routes.post("/users", ADMIN, ApiUser, 201)
def add_user(body: users.NewUser) -> Any:
    """Add a user."""
    return users.create_user(body, who())


@routes.patch("/users/<int:id>", ADMIN, ApiUser)
def change_user(path: ById, body: users.UserChange) -> Any:
    """Change another user's role or password, or disable them."""
    users.change_user(user := _another(path), body, who())
    return user


@routes.post("/users/<int:id>/reset", ADMIN, ResetLink, 201)
def reset_password(path: ById) -> Any:
    """Make a link with which another user chooses a new password."""
    return {"path": password_resets.issue_reset(_another(path), who())}


@routes.get("/audit", ADMIN, Page[ApiAuditEntry])
def list_audit(query: PagedAudit) -> Any:
    """Who changed what, the latest first. Days are in UTC."""
    return query.of(audit_log.entries(query))


def _another(path: ById) -> tables.User:
    """Your own account is changed on its page, which asks for your password."""
    user = path.find(tables.User)
    return user if user.name != who() else abort(403, "Another admin must change your account.")
