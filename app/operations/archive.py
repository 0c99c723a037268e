"""A backup is one zip file: a manifest, each table as JSON lines, and every stored file as it is."""

import base64
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CHUNK_BYTES = 16 << 20


class BackupManifest(BaseModel):
    format_version: Literal[1]
    made: datetime
    revision: str
    """The version of the schema. A restore builds that one, and then migrates."""
    tables: dict[str, int]
    """How many rows each has."""
    last_ids: dict[str, int]
    """The highest id that each table has given out, so that the link to a deleted row never leads to a new one."""
    files: dict[str, int]
    """How many bytes each has."""


def table_member(name: str) -> str:
    return f"tables/{name}.jsonl"


def file_member(name: str) -> str:
    return f"files/{name}"


def stored_tables(connection: sa.Connection) -> list[sa.Table]:
    """The tables as the database has them, which may be as an earlier Flowglass made them."""
    metadata = sa.MetaData()
    metadata.reflect(connection, only=lambda name, _: name != "alembic_version")
    return sorted(metadata.tables.values(), key=lambda table: table.name)


def select_rows(table: sa.Table) -> sa.Select[*tuple[Any, ...]]:
    """JSON columns come as their text, which tells JSON's null from SQL's."""
    columns = [sa.cast(each, sa.Text).label(each.name) if isinstance(each.type, sa.JSON) else each for each in table.c]
    return sa.select(*columns).order_by(*table.primary_key)


def to_line(row: sa.RowMapping) -> bytes:
    def plain(value: bytes | datetime) -> str:
        return base64.b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()

    return json.dumps(dict(row), default=plain).encode() + b"\n"


def line_reader(table: sa.Table) -> Callable[[bytes], dict[str, Any]]:
    """What turns a line back into a row to insert into `table`."""
    readers: dict[str, Callable[[Any], Any]] = {}
    for column in table.c:
        if isinstance(column.type, sa.JSON):
            column.type = sa.JSON(none_as_null=True)
            readers[column.name] = lambda text: sa.JSON.NULL if text == "null" else json.loads(text)
        elif isinstance(column.type, sa.DateTime):
            readers[column.name] = datetime.fromisoformat
        elif isinstance(column.type, sa.LargeBinary):
            readers[column.name] = base64.b64decode

    def read(line: bytes) -> dict[str, Any]:
        row = json.loads(line)
        return row | {name: reader(row[name]) for name, reader in readers.items() if row[name] is not None}

    return read
