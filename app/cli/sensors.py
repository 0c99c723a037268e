"""The sensor command."""

import os
from pathlib import Path

import click

from app.cli.services import become, data_dir, settings_from
from ml.errors import InputError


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

    settings = settings_from(data_dir)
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
    become("worker.sensor", settings, str(wanted.id), str(attempt), "stay")
