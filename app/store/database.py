"""The database, and the smallest Flask app that reaches it. Workers use that app as it is."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import DeclarativeBase, registry

from app.settings import RESOURCES, Settings
from ml.errors import InputError

if TYPE_CHECKING:
    from alembic.config import Config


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


def changed(statement: sa.Update | sa.Delete) -> bool:
    """Run a conditional UPDATE or DELETE, and say whether its condition held."""
    result = db.session.execute(statement, execution_options={"synchronize_session": False})
    return bool(result.rowcount)  # type: ignore[attr-defined]


def take_lock(name: str) -> None:
    """Hold a site-wide lock until this transaction ends. In SQLite, every name is its one write lock."""
    if is_embedded():
        db.session.execute(sa.text("UPDATE alembic_version SET version_num = version_num WHERE 0"))
    else:
        db.session.execute(_advisory_lock(name))


def upsert(table: type[Table], **values: Any) -> None:
    """Insert a row, or update the one with the same primary key. Unlike `merge`, two at once cannot collide."""
    from sqlalchemy.dialects import postgresql, sqlite

    insert = (sqlite.insert(table) if is_embedded() else postgresql.insert(table)).values(**values)
    db.session.execute(insert.on_conflict_do_update(index_elements=sa.inspect(table).primary_key, set_=values))


def is_embedded() -> bool:
    return not settings().database_url


def store_app(config: Settings) -> Flask:
    app = Flask("flowglass", root_path=str(RESOURCES))
    config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    app.extensions["flowglass"] = config
    if config.database_url:
        url = sa.make_url(config.database_url.get_secret_value()).set(drivername="postgresql+psycopg")
    else:
        url = sa.URL.create("sqlite", database=str(config.embedded_database))
    kind = import_module(f"{__package__}.{'postgres' if config.database_url else 'sqlite'}")
    app.config["SQLALCHEMY_DATABASE_URI"] = url
    # An error would quote its statement's parameters, which may be secrets or users' text.
    app.config["SQLALCHEMY_ENGINE_OPTIONS"] = {**kind.ENGINE_OPTIONS, "max_overflow": -1, "hide_parameters": True}
    db.init_app(app)
    with app.app_context():
        kind.configure(db.engine)
    return app


def migrate() -> None:
    """Bring the schema up to date."""
    with changing_schema() as connection:
        upgrade(connection)


@contextmanager
def changing_schema() -> Iterator[sa.Connection]:
    """One transaction, in which tables may be changed. Processes that start together take turns."""
    from filelock import FileLock

    with FileLock(settings().data_dir / "migration.lock"), connect() as connection:
        try:
            if is_embedded():
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                # SQLite changes a table by copying it, and dropping the original must not cascade.
                connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(_advisory_lock("schema"))
            yield connection
            connection.commit()
            if is_embedded() and connection.info.get("erase"):
                # A migration has replaced secrets, whose old bytes would linger in free pages and in the log.
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            connection.invalidate()


def connect() -> sa.Connection:
    """A connection of its own, or a refusal that says why there is none."""
    try:
        return db.engine.connect()
    except sa.exc.OperationalError as error:
        reason = str(error.orig).splitlines()[0]
        raise InputError(f"Cannot reach {database_name()}: {reason}") from None


def database_name() -> str:
    url = db.engine.url
    return f"the database in {settings().data_dir}" if is_embedded() else f"the database {url.database} on {url.host}"


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    from alembic import command

    if revision_of(connection) not in (None, *revisions()):
        raise InputError(f"A newer Flowglass wrote {database_name()}; upgrade this one.")
    command.upgrade(_migrations(connection), revision)


def revision_of(connection: sa.Connection) -> str | None:
    from alembic.migration import MigrationContext

    return MigrationContext.configure(connection).get_current_revision()


def revisions() -> list[str]:
    """The versions of the schema that this Flowglass knows, the newest first."""
    from alembic.script import ScriptDirectory

    return [script.revision for script in ScriptDirectory.from_config(_migrations(None)).walk_revisions()]


def _migrations(connection: sa.Connection | None) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(RESOURCES / "migrations").replace("%", "%%"))
    return config


def _advisory_lock(name: str) -> sa.Executable:
    return sa.select(sa.func.pg_advisory_xact_lock(sa.literal(zlib.crc32(name.encode()), sa.BigInteger)))
