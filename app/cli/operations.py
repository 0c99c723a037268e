"""Commands that look after an install."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.services import data_dir, settings_from
from ml.errors import InputError

if TYPE_CHECKING:
    from app.operations.archive import BackupManifest


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@data_dir
def backup(file: Path, data_dir: Path | None) -> None:
    """Write the database and all stored files to one zip file. Flowglass may keep running."""
    from app.operations.backup import back_up
    from app.store.encryption import KEY
    from app.store.files import store

    with _site(data_dir):
        click.echo(f"Backed up {_contents(back_up(file))} to {file}.")
        if any(store().entries(KEY)):
            click.echo(f"It leaves out the file {KEY}, which encrypts webhooks' secrets. Keep a copy elsewhere.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@data_dir
def restore(file: Path, data_dir: Path | None) -> None:
    """Fill an empty install from a backup. That may come from another kind of database or store."""
    from app.operations.restore import left_to_do, restore
    from app.processes.logs import printable

    with _site(data_dir, new=True):
        manifest, steps = restore(file), left_to_do()
    click.echo(f"Restored {_contents(manifest)}, as they were at {manifest.made:%Y-%m-%d %H:%M:%S} UTC.")
    for step in steps:
        click.echo(printable(step))


@click.command()
@data_dir
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor(data_dir: Path | None, as_json: bool) -> None:
    """Check the database, files, broker, workers, sensors and disks. The exit code is 1 if a check fails."""
    from app.operations.doctor import run_checks
    from app.processes.logs import printable

    with _site(data_dir):
        findings = run_checks()
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        for check, state, sentence in findings:
            click.echo(f"{state:8}{check:16}{printable(sentence)}")
    if any(finding.state == "failed" for finding in findings):
        raise SystemExit(1)


def _site(data_dir: Path | None, *, new: bool = False) -> AbstractContextManager[Any]:
    from app.store.database import store_app

    settings = settings_from(data_dir)
    if settings.is_foreign:
        raise InputError(f"Run this as the owner of {settings.data_dir}.")
    if not (new or settings.database_url or settings.embedded_database.exists()):
        raise InputError(f"There is no Flowglass data in {settings.data_dir}; give --data-dir, or run flowglass serve.")
    return store_app(settings).app_context()


def _contents(manifest: "BackupManifest") -> str:
    rows, size = sum(manifest.tables.values()), sum(manifest.files.values())
    return f"{rows:,} rows and {len(manifest.files):,} files of {size / 2**20:,.1f} MiB"
