"""Checks of an install, each with a sentence that says what is so or what to do."""

import secrets
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import sqlalchemy as sa

from app.accounts.tokens import expiry_warnings
from app.destinations.webhook import missing_secrets
from app.hosts.geoip import address_databases
from app.jobs.kinds import QUEUES
from app.jobs.queue import celery_app
from app.operations import health
from app.processes.logs import without
from app.store import files
from app.store.database import connect, database_name, db, is_embedded, now, revision_of, revisions, settings
from app.store.tables import Table
from app.store.tables.destinations import Destination
from app.store.workers import all_workers, stale_before
from app.web.formatting import count
from ml.errors import InputError

MOST_SKEW_SECONDS = 2


class CheckResult(NamedTuple):
    check: str
    state: Literal["ok", "warning", "failed"]
    sentence: str


def run_checks(*, thorough: bool = True) -> list[CheckResult]:
    """It changes nothing that is stored. Only a thorough one reads the whole database and lists every file."""
    found = [_tried("database", _database), _tried("files", _files), _tried("broker", _broker)]
    found.append(CheckResult("data directory", *_data_directory()))
    if found[0].state != "ok":
        return found
    if thorough and is_embedded():
        found.append(_tried("integrity", _integrity))
    if thorough and found[1].state == "ok":
        found.append(_tried("named files", _named_files))
    return [*found, *_of_machines(), *_of_troubles(), *_of_destinations(), *_of_tokens()]


def _tried(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    # Each server's client has errors of its own.
    except Exception as error:
        db.session.rollback()
        return CheckResult(name, "failed", without(settings().credentials, str(error).partition("\n")[0]))


def _database() -> str:
    with connect() as connection:
        revision, known = revision_of(connection), revisions()
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
    if revision is None:
        raise InputError(f"Nothing is in {database_name()} yet; flowglass serve or flowglass restore fills it.")
    if revision not in known:
        raise InputError(f"A newer Flowglass wrote {database_name()}; upgrade this one.")
    if revision != known[0]:
        raise InputError(f"An earlier Flowglass wrote {database_name()}; back it up, then flowglass serve migrates it.")
    return f"{'SQLite' if is_embedded() else 'PostgreSQL'} {version} holds {database_name()}, at schema {revision}."


def _files() -> str:
    name = f".checks/{secrets.token_hex(12)}"
    with files.storing(name) as path:
        path.write_text(name)
    same = files.read(name) == name.encode()
    files.store().remove(name)
    place = settings().files or settings().data_dir
    if not same:
        raise InputError(f"A file written to {place} came back changed.")
    return f"A file can be written to {place}, read and removed."


def _broker() -> str:
    with celery_app().connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
    return "Redis answers." if settings().broker_url else "The embedded broker answers."


def _data_directory() -> tuple[Literal["ok", "warning"], str]:
    folder = settings().data_dir
    if folder.stat().st_mode & 0o007:
        return "warning", f"Every user of this machine can enter {folder}; run chmod o= on it."
    return "ok", f"{folder} is closed to other users."


def _integrity() -> str:
    if (answer := db.session.scalar(sa.text("PRAGMA quick_check(1)"))) != "ok":
        raise InputError(f"The database is damaged; restore a backup. SQLite says: {' '.join(answer.split())}")
    return "SQLite finds no damage."


def _named_files() -> str:
    # Read before and after the listing, since files come and go with their rows meanwhile.
    named, stored = _names(), files.listed()
    if missing := sorted((named & _names()) - stored.keys()):
        raise InputError(
            f"The store lacks {count(len(missing), 'file')} that the database names, such as {missing[0]}. "
            "Check FLOWGLASS_FILES, or restore a backup."
        )
    return f"All that the database names are among the {count(len(stored), 'file')} stored."


def _names() -> set[str]:
    columns = [table.c.file for table in Table.metadata.tables.values() if "file" in table.c]
    in_rows = {name for column in columns for name in db.session.scalars(sa.select(column)) if name}
    return in_rows | {database.file for database in address_databases()}


def _of_machines() -> Iterator[CheckResult]:
    alive = [worker for worker in all_workers() if worker.heartbeat >= stale_before()]
    machines = sorted({worker.machine for worker in alive})
    if alive:
        yield CheckResult("workers", "ok", f"{count(len(alive), 'worker')} running, on {', '.join(machines)}.")
    for queue in QUEUES:
        if alive and not any(queue in worker.queues for worker in alive):
            advice = f"start one with flowglass worker --queues {queue}"
            yield CheckResult(f"{queue} queue", "warning", f"No worker serves it, so its jobs wait; {advice}.")
    if len(machines) > 1 and not settings().files:
        yield CheckResult(
            "files", "warning", "Workers run on several machines; set FLOWGLASS_FILES so that they share files."
        )
    if not is_embedded():
        before = now().timestamp()
        theirs = db.session.execute(sa.text("SELECT extract(epoch FROM clock_timestamp())")).scalar_one()
        if (skew := max(before - theirs, theirs - now().timestamp())) > MOST_SKEW_SECONDS:
            yield CheckResult(
                "clock", "failed", f"This machine's clock is {skew:.0f} s from the database's; run NTP on both."
            )


def _of_troubles() -> Iterator[CheckResult]:
    for trouble in (*health.health_problems(), *health.remote_health_problems()):
        yield CheckResult(trouble.key.partition(" ")[0], "failed", f"{trouble.title}. {trouble.text}")


def _of_destinations() -> Iterator[CheckResult]:
    for destination in db.session.scalars(sa.select(Destination).order_by(Destination.id)):
        if missing := missing_secrets(destination):
            yield CheckResult("destination", "failed", f"{destination.name} cannot deliver. {missing}")
        elif destination.state == "failing":
            yield CheckResult(
                "destination", "warning", f"Deliveries to {destination.name} are failing. {destination.error}"
            )


def _of_tokens() -> list[CheckResult]:
    return [CheckResult("token", "warning", sentence) for sentence in expiry_warnings()]
