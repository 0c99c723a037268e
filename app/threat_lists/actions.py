"""What an admin can do with threat lists."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.destinations.addresses import checked_url
from app.jobs import queue
from app.store import files
from app.store.database import db, now, take_lock
from app.store.encryption import encrypted
from app.store.incident_history import SYSTEM
from app.store.site import audit
from app.store.tables import Job, ThreatList
from app.store.threat_lists import all_lists, entries_of
from app.web import forms
from app.web.concurrent_edits import StaleError, described
from ml.errors import InputError

LOCK = queue.LOCK
"""Nearly every change to a list starts a job, so they share a lock."""
KIND = "threat_list"
EXAMPLE = "https://intel.example.org/list.txt"
_PRINTABLE = r"^[^\x00-\x1f]*$"

Days = Annotated[
    int,
    Field(ge=1, le=3650, title="Days until entries expire", description="Counted from when the list was last read."),
]
Hours = Annotated[int, Field(ge=1, le=720, title="Hours between refreshes", description="For a list with a URL.")]


class ListTiming(BaseModel):
    hours: Hours = 24
    days: Days = 90


class ListAddress(BaseModel):
    url: str = Field(max_length=2000, title="URL", description="Stored encrypted. Only its host is shown again.")
    authorization: str = Field(
        "", max_length=2000, pattern="^[ -~]*$", title="Authorization header", description="If the server needs a key."
    )


class _ListName(BaseModel):
    name: str = Field(pattern=_PRINTABLE, title="Name", description="Incidents give it as their entry's source.")


class NewFeed(ListTiming, ListAddress, _ListName):
    pass


def add_feed(options: NewFeed, user: str) -> ThreatList:
    take_lock(LOCK)
    if _named(name := forms.checked_name(options.name)):
        raise StaleError(f"There is already a list named {name}.")
    threat_list = ThreatList(name=name, hours=options.hours, days=options.days, revision=0)
    _check_timing(options)
    _set_address(threat_list, options)
    audit(user, "added a threat list", f"{name}, from {threat_list.origin}")
    _start(threat_list, user)
    return threat_list


def upload(name: str, receive: Callable[[Path, int], None], user: str) -> ThreatList:
    """Add a list or, if one was uploaded under this name, replace its entries."""
    from ml.detection.intel.reading import MOST_BYTES

    name = forms.checked_name(forms.file_name(name))
    with files.scratch_folder() as folder:
        receive(folder / name, MOST_BYTES)
        stored = files.keep((folder / name).rename(folder / "upload"), "threat-lists")
    take_lock(LOCK)
    threat_list = _named(name) or ThreatList(name=name, revision=0, **ListTiming().model_dump())
    if threat_list.origin:
        files.remove(stored)
        raise StaleError(f"The list named {name} comes from a URL; give the file another name.")
    audit(user, "replaced a threat list" if threat_list.id else "uploaded a threat list", name)
    unread, threat_list.upload, threat_list.revision = threat_list.upload, stored, threat_list.revision + 1
    _start(threat_list, user)
    files.remove(unread)
    return threat_list


def locked(list_id: int) -> ThreatList:
    take_lock(LOCK)
    db.session.expire_all()
    return db.get_or_404(ThreatList, list_id)


def timing_of(threat_list: ThreatList) -> ListTiming:
    return ListTiming(hours=threat_list.hours, days=threat_list.days)


def change(threat_list: ThreatList, timing: ListTiming, address: ListAddress | None, user: str) -> None:
    """Change a `locked` list."""
    changes, had_expired = [described(timing_of(threat_list), timing)], threat_list.has_expired
    if threat_list.origin:
        _check_timing(timing)
    elif address:
        raise InputError("An uploaded list has no URL; add another list for that.")
    threat_list.hours, threat_list.days = timing.hours, timing.days
    if address:
        _set_address(threat_list, address)
        changes.append(f"a new URL at {threat_list.origin}")
    if any(changes):
        audit(user, "changed a threat list", f"{threat_list.name}: {'; '.join(filter(None, changes))}")
    if revived := had_expired and not threat_list.has_expired:
        threat_list.matched = None
    if address or revived:
        _start(threat_list, user)
    db.session.commit()


def refresh(threat_list: ThreatList, user: str) -> Job:
    """Fetch a `locked` list now, and finish whatever an earlier job left undone."""
    audit(user, "refreshed a threat list", threat_list.name)
    return _start(threat_list, user)


def delete(threat_list: ThreatList, user: str) -> None:
    """Delete a `locked` list. Its incidents stay."""
    names, jobs = (threat_list.file, threat_list.upload), _jobs_of(threat_list)
    audit(user, "deleted a threat list", threat_list.name)
    db.session.delete(threat_list)
    queue.cancel(jobs)
    files.remove(*names)


def refresh_due() -> None:
    """Start a job for each URL whose time has come. One that failed is tried again every hour."""

    def is_due(each: ThreatList) -> bool:
        return bool(each.origin) and each.asked + timedelta(hours=1 if each.error else each.hours) <= now()

    for list_id in [each.id for each in all_lists() if is_due(each)]:
        take_lock(LOCK)
        if (threat_list := db.session.get(ThreatList, list_id, populate_existing=True)) and is_due(threat_list):
            _start(threat_list, SYSTEM)


def last_job(threat_list: ThreatList) -> Job | None:
    return db.session.scalar(sa.select(Job).where(_jobs_of(threat_list)).order_by(Job.id.desc()).limit(1))


class EntryPage(BaseModel):
    text: str = Field("", max_length=500, description="Only entries that contain this.")
    doubtful: bool = Field(False, description="Only entries that would match ordinary traffic.")


def find_entries(threat_list: ThreatList, wanted: EntryPage, span: slice) -> tuple[list[dict[str, Any]], int]:
    """Some of the entries that fit, and how many do."""
    if not threat_list.file:
        return [], 0
    table = entries_of(threat_list)
    table = table.filter(table["caution"].is_valid()) if wanted.doubtful else table
    if text := wanted.text.strip():
        found = (pc.match_substring(table[name], text, ignore_case=True) for name in ("value", "spelling"))
        table = table.filter(pc.or_(*found))
    return table[span].to_pylist(), len(table)


def _named(name: str) -> ThreatList | None:
    return next((each for each in all_lists() if each.name == name), None)


def _check_timing(timing: ListTiming) -> None:
    if timing.hours >= 24 * timing.days:
        raise InputError("Entries would expire before the next refresh; give fewer hours or more days.")


def _set_address(threat_list: ThreatList, address: ListAddress) -> None:
    if "@" in address.url.partition("//")[2].partition("/")[0]:
        raise InputError("A URL cannot hold a name and password; give an Authorization header instead.")
    parts = checked_url(address.url, ("https", "http"), EXAMPLE)
    threat_list.origin, threat_list.revision = f"{parts.scheme}://{parts.netloc}", threat_list.revision + 1
    threat_list.encrypted_url = encrypted(address.url)
    threat_list.encrypted_authorization = encrypted(address.authorization)


def _jobs_of(threat_list: ThreatList) -> sa.ColumnElement[bool]:
    return (Job.kind == KIND) & (Job.request["list"].as_integer() == threat_list.id)


def _start(threat_list: ThreatList, user: str) -> Job:
    threat_list.asked = now()
    db.session.add(threat_list)
    db.session.flush()
    request = {"list": threat_list.id, "revision": threat_list.revision}
    return queue.submit(KIND, f"Read the threat list {threat_list.name}", user, request=request)
