"""Makes PostgreSQL take and give the values that SQLite does."""

import json
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import StrDumperUnknown


class _NulFreeText(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        """PostgreSQL's text cannot hold NUL."""
        return super().dump(obj.replace("\0", "\ufffd"))


class _Number(Loader):
    def load(self, data: Buffer) -> int | float:
        """A sum of big integers would come as a Decimal, which neither JSON nor NumPy takes."""
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def _configure_connection(connection: psycopg.Connection, _record: Any) -> None:
    connection.adapters.register_dumper(str, _NulFreeText)
    connection.adapters.register_loader("numeric", _Number)


def configure(engine: sa.Engine) -> None:
    sa.event.listen(engine, "connect", _configure_connection)


def strict_json(value: Any) -> str:
    """JSON with null for each number that is not finite."""
    text = json.dumps(value)
    return json.dumps(json.loads(text, parse_constant=lambda _: None)) if "NaN" in text or "Infinity" in text else text


ENGINE_OPTIONS = {"pool_pre_ping": True, "json_serializer": strict_json, "connect_args": {"connect_timeout": 10}}
