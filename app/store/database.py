"""The database, and the smallest Flask app that reaches it. Workers use that app as it is."""

import sqlite3
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import DeclarativeBase, registry

from app.settings import RESOURCES, Settings
from ml.errors import InputError


class UtcTime(sa.TypeDecorator[datetime]):
    """A moment, stored in UTC and always read back with its zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


_NAMES = {
    "ix": "ix_%(column_0_N_label)s",
    "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "pk": "pk_%(table_name)s",
}


class Table(DeclarativeBase):
    registry = registry(
        metadata=sa.MetaData(naming_convention=_NAMES),
        type_annotation_map={datetime: UtcTime, dict[str, Any]: sa.JSON, list[Any]: sa.JSON, str: sa.Text},
    )


db = SQLAlchemy(model_class=Table, disable_autonaming=True, session_options={"expire_on_commit": False})


def now() -> datetime:
    return datetime.now(UTC)


def settings() -> Settings:
    return current_app.extensions["flowglass"]


def changed(statement: sa.Update) -> bool:
    """Run a conditional UPDATE, and say whether its condition held."""
    result = db.session.execute(statement, execution_options={"synchronize_session": False})
    return bool(result.rowcount)  # type: ignore[attr-defined]


def store_app(config: Settings) -> Flask:
    app = Flask("flowglass", root_path=str(RESOURCES))
    config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    app.extensions["flowglass"] = config
    app.config["SQLALCHEMY_DATABASE_URI"] = config.database_url
    # Reads take no lock, and a transaction takes the write lock with its first write. A deferred transaction that
    # upgraded its lock could fail at once, whatever the timeout.
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {
        "connect_args": {"isolation_level": "IMMEDIATE", "timeout": 60},
        "max_overflow": -1,
    }
    db.init_app(app)
    with app.app_context():
        sa.event.listen(db.engine, "connect", _configure_connection)
    return app


def migrate() -> None:
    """Bring the schema up to date. Processes that start together take turns."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError
    from filelock import FileLock

    with FileLock(settings().data_dir / "migration.lock"), db.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        # SQLite changes a table by copying it, and dropping the original must not cascade.
        connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(RESOURCES / "migrations").replace("%", "%%"))
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise InputError(
                f"The database in {settings().data_dir} was written by a newer Flowglass; upgrade this one."
            ) from error
        connection.commit()
        connection.invalidate()


def _configure_connection(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA foreign_keys=ON")
