"""The `flowglass` command. Commands import what they need when they run, so that `--help` is instant."""

from typing import Any

import click

from app.cli import files, models, services, studies
from ml.errors import InputError


class _Commands(click.Group):
    """Turns every failure that a user can mend into one line on stderr."""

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


@click.group(cls=_Commands, commands=[*services.COMMANDS, *files.COMMANDS, *models.COMMANDS, *studies.COMMANDS])
@click.version_option(package_name="flowglass")
def main() -> None:
    """Turn network flows into a short queue of explained incidents."""
