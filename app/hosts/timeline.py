"""What happened to one host, in order: its incidents, leads, first contacts, downloads, logins and leases."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.hosts.inventory import incidents_with
from app.search.events import EventSearch
from app.search.flows import FlowSearch
from app.search.groups import grouped
from app.search.related_events import without_repeats
from app.search.results import collect
from app.search.terms import where
from app.store.database import db
from app.store.networks import address_of
from app.store.tables import Incident
from ml.correlation.incidents import SEVERITIES
from ml.flows.packed_addresses import packed

EntryType = Literal["incident", "lead", "first contact", "download", "login", "lease"]
ENTRY_TYPES: tuple[str, ...] = get_args(EntryType)
MOST_OF_A_TYPE = 10_000
_PART_OF_A_PAGE = r"^(image|audio|video|font)/|^text/(html|plain|json|ini|css|xml)|font|xml$|json|javascript|ocsp|x509"
_PROGRAM = "exec|shellscript"
_COLUMNS = (
    *("run_id", "kind", "src_ip", "dst_ip", "name", "operation", "status", "outcome", "resource", "share", "account"),
    *("file_type", "sent_file_type", "request_bytes", "response_bytes", "mac", "address"),
)


class TimelineQuery(BaseModel):
    only: EntryType | None = None
    order: Literal["earliest", "latest"] = Field(default="earliest", description="Which come first.")


class TimelineEntry(BaseModel):
    time: datetime
    type: EntryType
    text: str = Field(description="An incident's title, a file's path, an account, or a lease's name and MAC address.")
    peer: str | None = Field(default=None, description="The domain or address at the other end.")
    inbound: bool = Field(default=False, description="Whether the peer began it.")
    detail: str | None = Field(default=None, description="A severity, a file's real type, or a login's outcome.")
    size: int | None = Field(default=None, description="A file's bytes.")
    pushed: bool = Field(default=False, description="Whether the client sent the file, which is then a program.")
    repeats: int = Field(default=1, description="How often it happened. For a first contact, the flows since.")
    incident_id: int | None = None
    run_id: int | None = None


@dataclass
class HostTimeline:
    entries: list[TimelineEntry]
    counts: dict[str, int]
    """By type, also of those that were not asked for."""
    reached: datetime | None
    """About how far back the flows and events were read, if not all were."""


def is_download(events: pa.Table) -> np.ndarray:
    """Files, but not the parts of web pages, nor answers of no known type to a POST."""
    notable = where(events["file_type"], lambda types: pc.invert(pc.match_substring_regex(types, _PART_OF_A_PAGE)))
    unknown = where(events["file_type"], lambda types: pc.equal(types, "application/octet-stream"))
    return notable & ~(unknown & where(events["operation"], lambda names: pc.equal(names, "POST")))


class _TimelineSearch(EventSearch):
    host: str

    @property
    def columns(self) -> set[str]:
        return {"src_ip", "dst_ip", "address", "kind", "operation", "outcome", "file_type", "sent_file_type"}

    def holds(self, batch: pa.Table) -> np.ndarray:
        def among(column: str, *values: str) -> np.ndarray:
            return where(batch[column], lambda texts: pc.is_in(texts, pa.array(values)))

        client, server = among("src_ip", self.host), among("dst_ip", self.host)
        lease = among("address", self.host) & among("kind", "dhcp")
        if not (client | server).any():
            return lease
        # A domain controller's timeline would hold everyone's logins, so Kerberos counts for the client alone.
        by_ticket = client & among("operation", "AS")
        by_password = among("kind", "ntlm", "ssh", "http") | among("operation", "PASS", "AUTH")
        login = batch["outcome"].is_valid().to_numpy() & (by_ticket | by_password)
        program = where(batch["sent_file_type"], lambda types: pc.match_substring_regex(types, _PROGRAM))
        return lease | (client & is_download(batch)) | ((client | server) & (login | program))


def timeline_of(address: str, query: TimelineQuery) -> HostTimeline:
    entries, reached = list(_incidents(address)), []
    if packed(address):
        events = collect(_TimelineSearch.model_construct(host=address), _COLUMNS)
        contacts = grouped(FlowSearch(client=address, sort="newest"), "destination")
        entries += (_entry(address, event) for event in without_repeats(events.rows)[-MOST_OF_A_TYPE:])
        entries += (
            TimelineEntry(time=each["first"], type="first contact", text="", peer=each["value"], repeats=each["count"])
            for each in contacts.rows[:MOST_OF_A_TYPE].to_pylist()
            if each["first"] and each["value"] and not _is_multicast(each["value"])
        )
        reached = [each.reached for each in (events, contacts) if each.reached]
    counts = {name: sum(entry.type == name for entry in entries) for name in ENTRY_TYPES}
    chosen = sorted((entry for entry in entries if query.only in (None, entry.type)), key=lambda entry: entry.time)
    return HostTimeline(chosen[:: -1 if query.order == "latest" else 1], counts, max(reached, default=None))


def _is_multicast(destination: str) -> bool:
    address = address_of(destination)
    return bool(address and address.is_multicast) or destination == "255.255.255.255"


def _incidents(address: str) -> Iterator[TimelineEntry]:
    query = sa.select(Incident).where(incidents_with(address), Incident.state != "superseded")
    for incident in db.session.scalars(query.order_by(Incident.id.desc()).limit(MOST_OF_A_TYPE)):
        is_lead = incident.state == "lead"
        yield TimelineEntry(
            time=incident.first_seen or incident.created,
            type="lead" if is_lead else "incident",
            text=incident.title,
            detail=None if is_lead else SEVERITIES[incident.severity],
            incident_id=incident.id,
            run_id=incident.run_id,
        )


def _entry(address: str, event: dict[str, Any]) -> TimelineEntry:
    shared = {name: event[name] for name in ("time", "repeats", "run_id")}
    if event["kind"] == "dhcp":
        text = " ".join(filter(None, (event["name"], event["mac"])))
        return TimelineEntry(type="lease", text=text, detail=event["operation"], **shared)
    inbound = event["src_ip"] != address
    named = event["kind"] == "http" and event["name"]
    shared |= {"inbound": inbound, "peer": event["src_ip"] if inbound else named or event["dst_ip"]}
    sent = event["sent_file_type"] if re.search(_PROGRAM, event["sent_file_type"] or "") else None
    if event["outcome"] and not sent and (event["kind"] != "http" or not _has_file(event)):
        text = f"{event['account'] or 'unknown account'} by {event['kind']}"
        return TimelineEntry(type="login", text=text, detail=event["outcome"], **shared)
    return TimelineEntry(
        type="download",
        text="\\".join(filter(None, (event["share"], event["resource"]))),
        detail=sent or event["file_type"],
        size=event["request_bytes" if sent else "response_bytes"],
        pushed=bool(sent),
        **shared,
    )


def _has_file(event: dict[str, Any]) -> bool:
    return bool(event["file_type"]) and not re.search(_PART_OF_A_PAGE, event["file_type"])
