"""Backing up a site while it runs."""

import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from app.operations import archive
from app.operations.archive import BackupManifest
from app.store import files
from app.store.database import connect, database_name, is_embedded, now, revision_of
from app.store.folder import flush
from ml.errors import InputError
from ml.runtime.atomic_files import atomic_write


def back_up(path: Path) -> BackupManifest:
    """The tables at one moment, and every file that they name.

    A file is stored before its row is committed and removed after its row is gone. So with removals held back,
    the files listed after the tables were read include all that those tables name.
    """
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write the backup in.")
    with atomic_write(path) as part, files.holding():
        part.touch(mode=0o600)
        with zipfile.ZipFile(part, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as backup:
            manifest = _write_tables(backup)
            for name in files.listed():
                # The file was being removed before the backup began, so no row in the backup names it.
                with suppress(FileNotFoundError), files.store().open(name) as stored:
                    member = zipfile.ZipInfo(archive.file_member(name))
                    with backup.open(member, "w", force_zip64=True) as copy:
                        shutil.copyfileobj(stored, copy, archive.CHUNK_BYTES)
                    manifest.files[name] = member.file_size
            backup.writestr(archive.MANIFEST, manifest.model_dump_json(indent=1))
        flush(part)
    return manifest


def _write_tables(backup: zipfile.ZipFile) -> BackupManifest:
    with connect() as connection:
        connection.exec_driver_sql("BEGIN" if is_embedded() else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        revision = revision_of(connection)
        if revision is None:
            raise InputError(f"There is nothing to back up: {database_name()} is empty.")
        tables = archive.stored_tables(connection)
        rows = dict.fromkeys((table.name for table in tables), 0)
        for table in tables:
            with backup.open(archive.table_member(table.name), "w", force_zip64=True) as member:
                for row in connection.execute(archive.select_rows(table).execution_options(yield_per=200)).mappings():
                    member.write(archive.to_line(row))
                    rows[table.name] += 1
        last_ids = _last_ids(connection, tables)
    return BackupManifest(format_version=1, made=now(), revision=revision, tables=rows, last_ids=last_ids, files={})


def _last_ids(connection: sa.Connection, tables: list[sa.Table]) -> dict[str, int]:
    if is_embedded():
        return dict(connection.exec_driver_sql("SELECT name, seq FROM sqlite_sequence").all())
    last = sa.text("SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, 'id'))")
    return {table.name: connection.scalar(last, {"table": table.name}) or 0 for table in tables if "id" in table.c}
