"""The sensor command."""

import os
import re
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.services import data_dir, exec_module, settings_from
from ml.errors import InputError

if TYPE_CHECKING:
    from app.sensors.push_client import PushClient
    from app.settings import Settings


@click.command()
@click.argument("interface", required=False)
@click.option("--filter", "expression", help="A BPF filter. Without one, the sensor keeps what its page says.")
@click.option(
    "--follow",
    type=click.Path(path_type=Path),
    help="Follow a Zeek, Suricata or nfdump log, or the folder of Zeek or nfcapd, in place of an interface.",
)
@click.option("--time-zone", help="The zone of a log's times, if they name none.  [default: UTC]")
@click.option("--url", help="Push flows to this server. No data directory is needed.")
@click.option(
    "--token",
    envvar="FLOWGLASS_TOKEN",
    show_envvar=True,
    help="The API token for --url. Prefer the variable or a file, since other users can see a flag.",
)
@click.option(
    "--token-file", type=click.Path(dir_okay=False, exists=True, path_type=Path), help="A file that holds the token."
)
@click.option(
    "--name",
    help="Its name, with --url or --follow.  [default: the host's name with the interface's or the log's]",
)
@click.option(
    "--spool",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where flows wait for the server.  [default: your user state folder, or the data directory]",
)
@data_dir
def sensor(interface: str | None, expression: str | None, data_dir: Path | None, **given: Any) -> None:
    """Watch an interface, or follow another sensor's log. Only an interface needs capture rights."""
    follow, url = given["follow"], given["url"]
    if (interface is None) == (follow is None):
        raise click.UsageError("Give an interface, or --follow with a log.")
    if follow and expression:
        raise click.UsageError("--filter applies to an interface, not to a log.")
    if url:
        from platformdirs import user_state_path

        from app.sensors.push_client import HttpPushClient
        from app.server.settings_check import check_settings

        check_settings()
        token = given["token_file"].read_text(errors="replace") if given["token_file"] else given["token"]
        if not (token or "").strip():
            raise click.UsageError("--url needs a token: set FLOWGLASS_TOKEN, or give --token-file or --token.")
        _push(HttpPushClient(url, token.strip()), user_state_path("flowglass"), interface, expression, given)
    elif interface:
        if given["name"] or given["spool"]:
            raise click.UsageError("--name and --spool go with --url or --follow.")
        _watch(interface, expression, settings_from(data_dir))
    else:
        from app.sensors.push_client import LocalPushClient
        from app.store.database import migrate, store_app

        settings = settings_from(data_dir)
        if settings.is_foreign:
            raise InputError(f"Run this as the owner of {settings.data_dir}, or push to the server with --url.")
        with (app := store_app(settings)).app_context():
            migrate()
        _push(LocalPushClient(app), settings.data_dir, None, None, given)


def _watch(interface: str, expression: str | None, settings: "Settings") -> None:
    from app.sensors.configuration import InterfaceConfig, watch_interface
    from app.sensors.registrations import claim_sensor, grant_command
    from app.store.database import migrate, store_app
    from app.store.tables import Sensor
    from ml.flows.capture.live import interfaces

    if settings.is_foreign or not interfaces.can_capture():
        raise InputError(
            "The sensor needs capture rights, as the owner of the data directory; run: "
            + grant_command(interface, settings.data_dir)
        )
    with store_app(settings).app_context():
        migrate()
        given = {} if expression is None else {"filter": expression}
        sensor_id = watch_interface(
            InterfaceConfig.model_validate({"interface": interface} | given), "flowglass sensor"
        ).id
        attempt = claim_sensor(Sensor.id == sensor_id)
    click.echo(f"Watching {interface}. Incidents and health are on the pages; Ctrl-C stops.", err=True)
    exec_module("worker.sensors.process", settings, str(sensor_id), str(attempt), "stay")


def _push(
    server: "PushClient", home: Path, interface: str | None, expression: str | None, given: dict[str, Any]
) -> None:
    import hashlib
    import socket

    from pydantic import ValidationError

    from app.option_fields import first_problem
    from app.processes.logs import start_logging
    from app.sensors.batches import check_name
    from app.sensors.forwarder import Forwarder
    from app.sensors.settings import SensorSettings
    from app.sensors.spool import Spool
    from ml.flows.readers.options import ReadOptions

    try:
        own, options = SensorSettings(), ReadOptions(time_zone=given["time_zone"])
    except ValidationError as error:
        raise InputError(first_problem(error)) from error
    path = given["follow"] and given["follow"].absolute()
    if path and not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}: check the log's name.")
    short = re.sub(r"[^A-Za-z0-9_.]+", "-", interface or path.stem)[:24]
    digest = hashlib.sha256(os.fsencode(interface or os.path.normpath(path))).hexdigest()[:12]
    spool = Spool((given["spool"] or home / "spools") / f"{short}-{digest}.sqlite", own.spool_bytes)
    # The name is remembered, since a container's host name changes.
    name = given["name"] or spool.note("name") or f"{(own.machine or socket.gethostname())[:39]}-{short}"
    check_name(name)
    spool.put(0, b"", {"name": name})

    start_logging("sensor")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    forwarder = Forwarder(name, spool, server, stopping)
    waiting = ", which does not exist yet" if path and not path.exists() else ""
    click.echo(f"The sensor {name} reads {interface or path}{waiting}. Ctrl-C stops.", err=True)
    if interface:
        forwarder.capture(interface, expression or "")
    else:
        forwarder.follow(path, options)
