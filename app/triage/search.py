"""Filtering and sorting incidents. A search is the queue's query string."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, model_validator

from app.store import domains, search_index
from app.store.database import db
from app.store.networks import Network
from app.store.tables import CaseMember, Host, Incident, Run
from app.store.tables.incidents import CURRENT, QUEUED, RAISED
from ml.correlation.incidents import SEVERITIES
from ml.flows.packed_addresses import packed

SORTS = {
    "priority": Incident.priority,
    "severity": Incident.severity,
    "title": Incident.title,
    "flows": Incident.flows,
    "score": Incident.score,
    "last_seen": Incident.last_seen,
}
NOBODY = "-"
# A plus sign that was pasted into an address unescaped arrives as a space.
_COMMUNITY_ID = r"1:[A-Za-z0-9+/ ]{27}="
_PORT = "[0-9]{1,5}"
_TIMES = ("since", "began_since", "until", "arrived_since", "arrived_until")

Id = Annotated[int, Field(ge=1, lt=2**31)]
Moment = Annotated[AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))]
Words = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]*$")]


def _as_community_id(text: str) -> str:
    if not re.fullmatch(_COMMUNITY_ID, text.strip()):
        raise ValueError("give a whole Community ID, such as 1:LQU9qZlK+B5F3KDmev6m5PMibrg=")
    return text.strip().replace(" ", "+")


def _filters_in(text: str) -> dict[str, str | None]:
    """The filters that the text of the search box looks like."""
    if text.startswith("1:") and text.endswith("="):
        return {"community_id": text}
    if re.fullmatch(_PORT, text):
        return {"port": text}
    # The whole text is tried first, since the last group of an IPv6 address can look like a port.
    for spelling in (r"\[?(?P<address>[^]]+)]?", rf"\[?(?P<address>[^]]+)]?:(?P<port>{_PORT})"):
        if (found := re.fullmatch(spelling, text)) and _is_network(found["address"]):
            return dict(found.groupdict())
    return {"q": text or None}


def _is_network(text: str) -> bool:
    address, _, prefix = text.partition("/")
    return bool(packed(address)) and ":" not in prefix


def _mentions(words: str, *, with_leads: bool) -> sa.ColumnElement[bool]:
    """Matches where each word is in an incident's title, its family, a domain, an indicator or a host's name."""
    names = db.session.execute(sa.select(Host.address, Host.name).where(Host.name != "")).all()
    conditions = []
    # A longer word is likely to rule out more incidents, which the others then need not look at.
    for word in sorted(set(words.split()), key=len, reverse=True):
        found = Incident.title.icontains(word, autoescape=True) | Incident.family.icontains(word, autoescape=True)
        found |= sa.cast(Incident.indicators, sa.Text).icontains(word, autoescape=True) if word.strip('[]",') else False
        with suppress(ValueError):
            pattern = domains.as_domain_pattern(word)
            found |= domains.has_domain(
                pattern if re.search("[.*]", pattern) else f"*{pattern}*", with_leads=with_leads
            )
        named = [address for address, name in names if word.casefold() in name.casefold()]
        conditions.append(found | search_index.has_any_host(named) if named else found)
    return sa.and_(sa.true(), *conditions)


class Search(BaseModel):
    q: Words | None = Field(
        default=None,
        description="An address, a network, a port, `address:port`, a Community ID, a domain, a wildcard, "
        "or words of the title, the family, an indicator or a host's name.",
    )
    state: Literal[
        "queued", "open", "escalated", "closed", "suppressed", "held", "superseded", "lead", "current", "any"
    ] = Field(
        default="queued",
        description="Queued is open or escalated, and also held in a search for words, an address, a domain, a port "
        "or a Community ID. Current is any but superseded. Leads are listed only under lead.",
    )
    id: Id | None = Field(default=None, description="One incident's number.")
    case: Id | None = Field(default=None, description="The number of its case.")
    family: Words | None = Field(default=None, description="Such as port scan, spelled as the incident has it.")
    severity: Literal["low", "medium", "high"] | None = Field(default=None, description="Exactly this severity.")
    verdict: Words | None = Field(default=None, description="Such as true positive.")
    owner: Words | None = Field(default=None, description=f"A user's name, or {NOBODY} for nobody.")
    address: Network | None = Field(default=None, description="An address or a CIDR network.")
    side: Literal["source", "target"] | None = Field(
        default=None, description="Where `address` must be. Either if unset."
    )
    domain: domains.DomainPattern | None = Field(
        default=None, description="A domain with its subdomains. In it, * stands for any characters."
    )
    port: int | None = Field(default=None, ge=0, le=65535, description="A server's port.")
    community_id: Annotated[str, AfterValidator(_as_community_id)] | None = Field(
        default=None, description="Of any of its flows."
    )
    run: Id | None = Field(default=None, description="The number of the run that scored its flows.")
    sensor: Id | None = Field(default=None, description="The number of the sensor that saw it.")
    suppression: Id | None = Field(default=None, description="The number of the suppression that hid it.")
    since: datetime | None = Field(default=None, description="In the traffic's own time, as is `until`.")
    began_since: datetime | None = Field(default=None, description="Its traffic began at or after this.")
    until: datetime | None = Field(default=None, description="Its traffic began before this.")
    arrived_since: datetime | None = Field(
        default=None, description="By when Flowglass raised it, as is `arrived_until`."
    )
    arrived_until: datetime | None = Field(default=None, description="It was raised before this.")
    zone: Annotated[str, Field(max_length=64)] | None = Field(
        default=None, description="For times without one. UTC if unset."
    )
    sort: Literal["priority", "severity", "title", "flows", "score", "last_seen"] = Field(
        default="priority", description="Among equals, the one with more flows comes first."
    )
    order: Literal["down", "up"] = Field(default="down", description="With down, the highest or latest comes first.")

    @model_validator(mode="before")
    @classmethod
    def _recognise(cls, given: Any) -> Any:
        """Move what was typed in the one search box to the filter that it looks like."""
        if not (isinstance(given, dict) and isinstance(given.get("q"), str)):
            return given
        return given | {"q": None} | _filters_in(given["q"].strip())

    @model_validator(mode="after")
    def _in_utc(self) -> Self:
        try:
            zone = ZoneInfo(self.zone or "UTC")
            for name in _TIMES:
                if time := getattr(self, name):
                    setattr(self, name, time.replace(tzinfo=time.tzinfo or zone).astimezone(UTC))
        except (KeyError, ValueError, OSError, OverflowError):
            raise ValueError("give times within the calendar, and a zone such as Europe/Prague") from None
        self.zone = None
        return self

    def arguments(self, **changes: Any) -> dict[str, Any]:
        """The search as a query string's values. Times carry their zone, so a link means the same to everyone."""
        values = self.model_dump(mode="json", exclude_defaults=True) | changes
        return {name: value for name, value in values.items() if value is not None}

    def in_state(self) -> sa.ColumnElement[bool]:
        return Incident.state.in_(self.states) if self.states else sa.true()

    @property
    def queued_states(self) -> tuple[str, ...]:
        """Whoever looks for something in particular must find it, even if the budget held it back."""
        sought = (self.q, self.address, self.domain, self.port, self.community_id)
        return QUEUED if all(each is None for each in sought) else (*QUEUED, "held")

    @property
    def states(self) -> tuple[str, ...]:
        """Empty where no state is left out: a lead that is named by its number has been asked for."""
        groups = {"any": () if self.id else RAISED, "queued": self.queued_states, "current": CURRENT}
        return groups.get(self.state, (self.state,))

    def filters(self) -> list[sa.ColumnElement[bool]]:
        """Every condition but the state."""
        with_leads = self.state == "lead"
        tests: dict[str, Any] = {
            "q": partial(_mentions, with_leads=with_leads),
            "id": Incident.id.__eq__,
            "case": lambda case: Incident.id.in_(sa.select(CaseMember.incident_id).filter_by(case_id=case)),
            "family": Incident.family.__eq__,
            "severity": lambda name: Incident.severity == SEVERITIES.index(name),
            "verdict": Incident.verdict.__eq__,
            "owner": lambda name: Incident.owner == (None if name == NOBODY else name),
            "address": partial(search_index.touches, side=self.side, with_leads=with_leads),
            "domain": partial(domains.has_domain, with_leads=with_leads),
            "port": search_index.has_port,
            "community_id": search_index.has_community_id,
            "run": Incident.run_id.__eq__,
            "sensor": lambda sensor: Incident.run_id.in_(sa.select(Run.id).filter_by(sensor_id=sensor)),
            "suppression": Incident.suppression_id.__eq__,
            "since": Incident.last_seen.__ge__,
            "began_since": Incident.first_seen.__ge__,
            "until": Incident.first_seen.__lt__,
            "arrived_since": Incident.created.__ge__,
            "arrived_until": Incident.created.__lt__,
        }
        return [test(value) for name, test in tests.items() if (value := getattr(self, name)) is not None]

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        return [self.in_state(), *self.filters()]

    def ordering(self, *, backwards: bool = False) -> list[sa.ColumnElement[Any]]:
        key = SORTS[self.sort].desc() if (self.order == "down") != backwards else SORTS[self.sort].asc()
        if backwards:
            return [key.nulls_first(), Incident.flows.asc(), Incident.id.desc()]
        return [key.nulls_last(), Incident.flows.desc(), Incident.id.asc()]

    def query(self) -> sa.Select[Incident]:
        return sa.select(Incident).where(*self.conditions()).order_by(*self.ordering())

    def beside(self, incident: Incident, *, backwards: bool = False) -> int | None:
        """The id of the match after an incident, or before it. It wraps around at either end."""
        key, value = SORTS[self.sort], getattr(incident, self.sort)
        tie = sa.tuple_(Incident.flows, -Incident.id) < (incident.flows, -incident.id)
        if value is None:
            later = key.is_(None) & tie
        else:
            later = key.is_(None) | (key < value if self.order == "down" else key > value) | ((key == value) & tie)
        others = sa.select(Incident.id).where(*self.conditions(), Incident.id != incident.id)
        others = others.order_by(*self.ordering(backwards=backwards)).limit(1)
        return db.session.scalar(others.where(later.is_not(True) if backwards else later)) or db.session.scalar(others)
