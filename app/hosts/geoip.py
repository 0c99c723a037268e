"""The network owner and country of outside addresses, from MaxMind-format databases that an admin uploads."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import maxminddb
from flask import g
from pydantic import BaseModel, Field

from app.store import files, site
from app.store.database import db, take_lock
from app.store.networks import address_of
from app.triage.direction import is_home
from ml.errors import InputError

MOST_BYTES, MOST_DATABASES = 1 << 30, 4
_PREFERENCE = "address databases"
_LONGEST = 100
_FIELDS = {
    "owner": ("autonomous_system_organization", "traits.autonomous_system_organization", "as_name", "isp"),
    "asn": ("autonomous_system_number", "traits.autonomous_system_number", "asn"),
    "country": ("country.iso_code", "registered_country.iso_code", "country_code", "country"),
}
"""Where MaxMind, DB-IP and IPinfo put each fact."""
# The library lets several kinds of error through from a damaged file.
_DAMAGED = (maxminddb.InvalidDatabaseError, OSError, ValueError, TypeError, LookupError, OverflowError, RecursionError)


class Ownership(BaseModel):
    owner: str | None = None
    asn: str | None = Field(default=None, description="The number of its autonomous system.")
    country: str | None = Field(default=None, description="A two-letter code.")


class AddressDatabase(BaseModel):
    kind: str = Field(description="As the file names itself, such as GeoLite2-ASN.")
    built: datetime
    file: str


def address_databases() -> list[AddressDatabase]:
    return [AddressDatabase.model_validate(each) for each in site.preference(_PREFERENCE, [])]


def add_database(receive: Callable[[Path, int], None], user: str) -> AddressDatabase:
    """Store an upload in place of any earlier one of its kind. Owners and countries often come as two files."""
    with files.scratch_folder() as folder:
        receive(path := folder / "addresses.mmdb", MOST_BYTES)
        try:
            with maxminddb.open_database(path, maxminddb.MODE_MMAP) as reader:
                about = reader.metadata()
                kind, built = about.database_type[:_LONGEST], datetime.fromtimestamp(about.build_epoch, UTC)
                added = AddressDatabase(kind=kind, built=built, file="")
        except _DAMAGED:
            raise InputError("That is no MaxMind-format database. Unpack the download, and upload its .mmdb.") from None
        take_lock(_PREFERENCE)
        if len({kind, *(each.kind for each in address_databases())}) > MOST_DATABASES:
            raise InputError(f"There is room for {MOST_DATABASES} address databases. Remove one first.")
        added.file = files.keep(path, "addresses")
    site.audit(user, "uploaded an address database", kind)
    _replace(kind, added)
    return added


def remove_database(kind: str, user: str) -> None:
    take_lock(_PREFERENCE)
    if any(each.kind == kind for each in address_databases()):
        site.audit(user, "removed an address database", kind)
    _replace(kind)


def ownership_of(address: str | None) -> Ownership | None:
    """None for a home address, and for one that no database knows."""
    if "address_databases" not in g:
        g.address_databases = address_databases()
    if not (g.address_databases and (parsed := address_of(address or ""))) or is_home(address):
        return None
    facts: dict[str, str] = {}
    for database in g.address_databases:
        with suppress(*_DAMAGED):
            facts = dict(_facts(_reader(database.file).get(parsed))) | facts
    return Ownership(**facts) if facts else None


def _replace(kind: str, *added: AddressDatabase) -> None:
    stored = address_databases()
    kept = [*added, *(each for each in stored if each.kind != kind)]
    site.set_preference(_PREFERENCE, [each.model_dump(mode="json") for each in kept])
    db.session.commit()
    files.remove(*(each.file for each in stored if each.kind == kind))


@lru_cache(maxsize=MOST_DATABASES)
def _reader(file: str) -> maxminddb.Reader:
    # The Python reader, so that a damaged file cannot crash the server.
    return maxminddb.open_database(files.path_of(file), maxminddb.MODE_MMAP)


def _facts(record: Any) -> Iterator[tuple[str, str]]:
    for fact, paths in _FIELDS.items():
        for path in paths:
            value = record
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value and isinstance(value, str | int):
                yield fact, str(value).removeprefix("AS" * (fact == "asn"))[:_LONGEST]
                break
