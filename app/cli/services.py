"""Commands that keep running: the server, a worker and a sensor."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ml.errors import InputError

if TYPE_CHECKING:
    from app.settings import Settings

data_dir = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where everything is stored.  [default: FLOWGLASS_DATA_DIR, or your user data folder]",
)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8050, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free one.")
@data_dir
@click.option("--demo", is_flag=True, help="Fill every page from a synthetic capture.")
def serve(host: str, port: int, data_dir: Path | None, demo: bool) -> None:
    """Start the web server and a worker."""
    from app.serving import serve

    serve(_settings(data_dir), host, port, demo=demo, announce=click.echo)


@click.command()
@data_dir
def worker(data_dir: Path | None) -> None:
    """Run jobs, without the web server."""
    _become("worker", _settings(data_dir))


@click.command()
@click.argument("interface")
@click.option("--filter", "expression", help="A BPF filter. Without one, the sensor keeps what its page says.")
@data_dir
def sensor(interface: str, expression: str | None, data_dir: Path | None) -> None:
    """Watch an interface. This is the only part that needs capture rights."""
    from app.sensors.rights import grant_command
    from app.store.database import db, migrate, store_app
    from app.store.sensors import claim_sensor, want_sensor
    from app.store.tables import Sensor
    from ml.flows.capture import interfaces

    settings = _settings(data_dir)
    # Files made by another user, even root, would lock the server out of its own data directory.
    foreign = settings.data_dir.exists() and settings.data_dir.stat().st_uid != os.geteuid()
    if foreign or not interfaces.can_capture():
        raise InputError(
            "The sensor needs capture rights, as the owner of the data directory; run: "
            + grant_command(interface, settings.data_dir)
        )
    with store_app(settings).app_context():
        migrate()
        wanted = want_sensor(interface, expression)
        db.session.flush()
        attempt = claim_sensor(Sensor.id == wanted.id)
    click.echo(f"Watching {interface}. Incidents and health are on the pages; Ctrl-C stops.", err=True)
    _become("worker.sensor", settings, str(wanted.id), str(attempt), "stay")


def _settings(data_dir: Path | None) -> "Settings":
    from pydantic import ValidationError

    from app.fields import first_problem
    from app.settings import Settings

    try:
        return Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        raise InputError(f"A FLOWGLASS_ variable is wrong. {first_problem(error)}") from error


def _become(module: str, settings: "Settings", *arguments: str) -> None:
    """Replace this process, since the app never imports the worker."""
    os.environ["FLOWGLASS_DATA_DIR"] = str(settings.data_dir)
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])
