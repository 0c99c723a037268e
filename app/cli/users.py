"""`flowglass user` and `flowglass token`, which work on the server's machine whether or not it is running."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.services import data_dir, settings_from
from ml.errors import InputError

if TYPE_CHECKING:
    from app.store.tables import User

ACTOR = "flowglass user"
ROLE = click.Choice(["viewer", "analyst", "admin"])
user_name = click.argument("name")


@click.group()
def user() -> None:
    """Add, list and change users."""


@user.command()
@user_name
@click.option("--role", type=ROLE, default="analyst", show_default=True, help="The first user must be an admin.")
@data_dir
def add(name: str, role: str, data_dir: Path | None) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from app.accounts import users
    from app.web.forms import validated

    options = validated(users.NewUser, {"name": name, "role": role, "password": _password()})
    with open_store(data_dir):
        click.echo(f"{users.create_user(options, ACTOR).name} can now sign in.")


@user.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@data_dir
def list_users(as_json: bool, data_dir: Path | None) -> None:
    """List the users."""
    from app.accounts import users
    from app.store.database import db

    with open_store(data_dir):
        listed = db.session.scalars(users.everyone()).all()
    if as_json:
        facts = [{"name": each.name, "role": each.role, "enabled": each.enabled} for each in listed]
        click.echo(json.dumps(facts))
        return
    for each in listed:
        state = ("enabled" if each.enabled else "disabled") + ", single sign-on" * (not each.password_hash)
        click.echo(f"{each.name:24} {each.role:8} {state}")


@user.command()
@user_name
@click.argument("role", type=ROLE)
@data_dir
def role(name: str, role: str, data_dir: Path | None) -> None:
    """Change a user's role."""
    _change(name, data_dir, f"now has the {role} role", role=role)


@user.command()
@user_name
@data_dir
def disable(name: str, data_dir: Path | None) -> None:
    """Sign a user out everywhere, and keep them out."""
    _change(name, data_dir, "is disabled", enabled=False)


@user.command()
@user_name
@data_dir
def enable(name: str, data_dir: Path | None) -> None:
    """Let a disabled or waiting user sign in."""
    _change(name, data_dir, "is enabled", enabled=True)


@user.command()
@user_name
@click.option("--link", is_flag=True, help="Print a one-time link with which the user chooses the password.")
@data_dir
def reset(name: str, link: bool, data_dir: Path | None) -> None:
    """Reset a password. It is asked for, or read from standard input."""
    from app.accounts import password_resets

    if not link:
        _change(
            name, data_dir, "has a new password, and their sessions and API tokens have ended", password=_password()
        )
        return
    with open_store(data_dir):
        path = password_resets.issue_reset(existing_user(name), ACTOR)
    click.echo(f"Within {password_resets.HOURS} hours, open this server's address followed by {path}")


def _change(name: str, data_dir: Path | None, outcome: str, **asked: Any) -> None:
    from app.accounts import users
    from app.web.forms import validated

    with open_store(data_dir):
        changing = existing_user(name)
        users.change_user(changing, validated(users.UserChange, asked), ACTOR)
        click.echo(f"{changing.name} {outcome}.")


def existing_user(name: str) -> "User":
    from app.accounts.users import named

    if found := named(name):
        return found
    raise InputError(f"No user is named {name!r}; `flowglass user list` shows who is.")


def _password() -> str:
    """Never an argument, which every account on the machine could read."""
    if sys.stdin.isatty():
        return click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    return sys.stdin.readline().rstrip("\r\n")


@contextmanager
def open_store(data_dir: Path | None) -> Iterator[None]:
    from app.store.database import migrate, store_app

    with store_app(settings_from(data_dir)).app_context():
        migrate()
        yield


@click.command()
@click.argument("user")
@click.option("--name", required=True, help="What will use it, as the list of tokens will show.")
@click.option("--role", default="viewer", show_default=True, help="viewer, sensor, analyst or admin.")
@click.option("--days", type=int, help="How many days it works.  [default: 365; a sensor's does not expire]")
@click.option("--never-expires", is_flag=True, help="It works until it is revoked.")
@data_dir
def token(user: str, name: str, role: str, days: int | None, never_expires: bool, data_dir: Path | None) -> None:
    """Print a new API token that acts for a user."""
    from app.accounts.tokens import TokenOptions, issue
    from app.web.forms import validated

    if days is not None and never_expires:
        raise click.UsageError("Give --days or --never-expires, not both.")
    options = validated(TokenOptions, {"name": name, "role": role, "days": days, "never_expires": never_expires})
    with open_store(data_dir):
        click.echo(issue(options, existing_user(user))[1])
