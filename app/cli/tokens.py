"""The command that makes a token, for a site that is set up by script."""

from pathlib import Path

import click

from app.cli.services import data_dir
from app.cli.users import existing_user, open_store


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
