"""Commands that keep running: the server and a worker."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.jobs.kinds import QUEUES

if TYPE_CHECKING:
    from app.settings import Settings

data_dir = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where everything is stored.  [default: FLOWGLASS_DATA_DIR, or your user data folder]",
)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8050,
    type=click.IntRange(0, 65535),
    show_default=True,
    help="The port to listen on; 0 picks a free one.",
)
@data_dir
@click.option("--demo", is_flag=True, help="Fill every page from a synthetic capture.")
@click.option("--no-worker", is_flag=True, help="Serve the pages alone, with workers elsewhere.")
def serve(host: str, port: int, data_dir: Path | None, demo: bool, no_worker: bool) -> None:
    """Start the web server and a worker.

    It prints where to sign in or, the first time, a link that makes the first admin. Ctrl-C stops it.
    """
    from app.server.supervisor import serve

    serve(settings_from(data_dir), host, port, demo=demo, worker=not no_worker, announce=click.echo)


@click.command()
@data_dir
@click.option(
    "--queues",
    default=",".join(QUEUES),
    show_default=True,
    metavar="NAME,...",
    help="The queues whose jobs it runs. Each needs a worker somewhere.",
)
def worker(data_dir: Path | None, queues: str) -> None:
    """Run jobs, without the web server."""
    names = dict.fromkeys(name.strip() for name in queues.split(","))
    if unknown := names.keys() - QUEUES:
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(QUEUES)}.", param_hint="--queues")
    exec_module("worker", settings_from(data_dir), *names)


def settings_from(data_dir: Path | None) -> "Settings":
    from app.server.settings_check import check_settings
    from app.settings import Settings

    check_settings()
    return Settings(data_dir=data_dir) if data_dir else Settings()


def exec_module(module: str, settings: "Settings", *arguments: str) -> None:
    """Replace this process, since the app never imports the worker."""
    os.environ["FLOWGLASS_DATA_DIR"] = str(settings.data_dir)
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])
