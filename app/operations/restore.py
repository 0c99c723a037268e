"""Restoring a backup into an empty site, on any set-up."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.schema import AddConstraint, DropConstraint

from app.destinations.setup import all_destinations
from app.destinations.webhook import missing_secrets
from app.operations import archive
from app.operations.archive import BackupManifest
from app.store import encryption, files
from app.store.database import changing_schema, database_name, db, is_embedded, now, revisions, settings, upgrade
from ml.errors import InputError

ROWS_AT_ONCE = 200
SKIPPED_IDS, SKIPPED_IDS_A_SECOND = 1_000_000, 10


def restore(path: Path) -> BackupManifest:
    """The tables are committed last and at once, so a restore that fails can be run again."""
    with _opened(path) as backup:
        manifest = _manifest(backup, path.name)
        with changing_schema() as connection:
            if sa.inspect(connection).get_table_names():
                raise InputError(f"A restore needs an empty database, and {database_name()} is in use.")
            _restore_files(backup, manifest)
            upgrade(connection, manifest.revision)
            _restore_tables(backup, manifest, connection)
            upgrade(connection)
            _skip_incident_ids(connection, manifest)
    return manifest


def left_to_do() -> list[str]:
    """A sentence for each webhook whose secrets this site cannot read."""
    found = ((each.name, missing_secrets(each)) for each in db.session.scalars(all_destinations()))
    return [f"The destination {name} cannot deliver yet. {missing}" for name, missing in found if missing]


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as backup:
            yield backup
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is damaged or is not a Flowglass backup; copy it again.") from error
    except sa.exc.DBAPIError as error:
        reason = str(error.orig).splitlines()[0]
        raise InputError(f"Nothing was restored, because {database_name()} refused it: {reason}") from error


def _manifest(backup: zipfile.ZipFile, name: str) -> BackupManifest:
    stated = json.loads(backup.read(archive.MANIFEST))
    if stated["format_version"] > archive.FORMAT_VERSION or stated["revision"] not in revisions():
        raise InputError(f"A newer Flowglass made {name}; upgrade this one.")
    manifest = BackupManifest.model_validate(stated)
    if not all(map(files.NAME.fullmatch, manifest.files)):
        raise ValueError("a file would lie outside the store")
    return manifest


def _restore_files(backup: zipfile.ZipFile, manifest: BackupManifest) -> None:
    """Files that are there already stay: an earlier try left them, or only the database is being moved."""
    present = files.listed()
    own_key = files.SECRET_KEY in manifest.files and backup.read(archive.file_member(files.SECRET_KEY))
    if files.SECRET_KEY in present and files.read(files.SECRET_KEY) != own_key:
        raise InputError("The place for stored files belongs to another site; choose an empty one.")
    for name, size in manifest.files.items():
        if present.get(name) != size:
            with backup.open(archive.file_member(name)) as member, files.storing(name) as path:
                path.touch(mode=0o600 if name == files.SECRET_KEY else 0o666)
                with path.open("wb") as file:
                    shutil.copyfileobj(member, file, archive.CHUNK_BYTES)
    # A site that moves its files out of the data directory takes its key along.
    own = settings().data_dir / encryption.KEY
    if own.is_file() and not any(files.store().entries(encryption.KEY)):
        encryption.store_key(own.read_bytes())


def _restore_tables(backup: zipfile.ZipFile, manifest: BackupManifest, connection: sa.Connection) -> None:
    tables = archive.stored_tables(connection)
    # SQLite checks no links while its schema changes. PostgreSQL checks them when they are put back.
    links = [] if is_embedded() else [link for table in tables for link in table.foreign_key_constraints]
    for link in links:
        connection.execute(DropConstraint(link))
    for table in tables:
        connection.execute(table.delete())
        with backup.open(archive.table_member(table.name)) as member:
            rows = map(archive.line_reader(table), member)
            while some := list(islice(rows, ROWS_AT_ONCE)):
                connection.execute(table.insert(), some)
        if connection.scalar(sa.select(sa.func.count()).select_from(table)) != manifest.tables[table.name]:
            raise ValueError("rows are missing")
        if "id" in table.c and isinstance(table.c.id.type, sa.Integer):
            highest = connection.scalar(sa.select(sa.func.max(table.c.id))) or 0
            _resume_ids(connection, table.name, max(highest, manifest.last_ids.get(table.name, 0)))
    for link in links:
        connection.execute(AddConstraint(link))


def _skip_incident_ids(connection: sa.Connection, manifest: BackupManifest) -> None:
    """Receivers and links know the ids that were given out after the backup, so new incidents start well beyond them.

    The gap grows with the backup's age, which also keeps two restores of one backup apart.
    """
    last, age = manifest.last_ids.get("incidents", 0), max((now() - manifest.made).total_seconds(), 0)
    gap = SKIPPED_IDS + int(SKIPPED_IDS_A_SECOND * age)
    _resume_ids(connection, "incidents", last + min(gap, (2**31 - last) // 4))


def _resume_ids(connection: sa.Connection, table: str, last: int) -> None:
    given = {"table": table, "last": last}
    if last and is_embedded():
        connection.execute(sa.text("DELETE FROM sqlite_sequence WHERE name = :table"), given)
        connection.execute(sa.text("INSERT INTO sqlite_sequence VALUES (:table, :last)"), given)
    elif last:
        connection.execute(sa.text("SELECT setval(pg_get_serial_sequence(:table, 'id'), :last)"), given)
