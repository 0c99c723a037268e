"""The `flowglass` command. Commands import what they need when they run, so that `--help` is instant."""

from importlib import import_module
from typing import Any

import click

from app.processes import reduce_garbage_collection
from ml.errors import InputError

COMMANDS = {
    "serve": "services",
    "worker": "services",
    "sensor": "sensors",
    "demo": "demo",
    "inspect": "files",
    "flows": "captures",
    "events": "events",
    "score": "files",
    "domains": "domains",
    "select": "models",
    "train": "models",
    "evaluate": "models",
    "explain": "models",
    "adapt": "adaptation",
    "study": "studies",
    "export": "exports",
    "user": "users",
    "token": "users",
    "backup": "operations",
    "restore": "operations",
    "doctor": "operations",
}
"""Each command's module in this package."""


class _Commands(click.Group):
    """Loads only the command that runs, and turns every failure that a user can mend into one line on stderr."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{COMMANDS[cmd_name]}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            raise click.UsageError(error.format_message()) from error
        except InputError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="flowglass")
def main() -> None:
    """Turn network flows into a short queue of explained incidents."""
    reduce_garbage_collection()
