"""Finding incidents by their domains."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import AfterValidator

from app.store.tables import Incident, IncidentDomain
from ml.correlation import incidents

LONGEST_DOMAIN = 253


def as_domain_pattern(text: str) -> str:
    """A domain as traffic spells it. Reports write example[.]com, so that it cannot be clicked."""
    name = text.strip().replace("[.]", ".").strip(".").lower()
    if not name.isascii():
        try:
            name = name.encode("idna").decode()
        except UnicodeError:
            name = ""
    if not re.fullmatch(rf"(?=.*\w)[\w.*-]{{1,{LONGEST_DOMAIN}}}", name):
        raise ValueError("give a domain such as example.com, in which * stands for any characters")
    return name


DomainPattern = Annotated[str, AfterValidator(as_domain_pattern)]
"""An options model's field for a domain with its subdomains, or for a wildcard."""


def domain_rows(incident: incidents.DetectedIncident) -> Iterator[dict[str, Any]]:
    names = {name.lower() for name in incident.domains}
    specific = most_specific(list(names))
    return ({"name": name, "defining": incident.fully_named and name in specific} for name in names)


def most_specific(domains: list[str]) -> list[str]:
    """Without the registered domains that are listed along with a name under them."""
    from ml.detection.domain_names import registered_domain

    parents = {parent for name in domains if (parent := registered_domain(name)) != name}
    return [name for name in domains if name not in parents]


def has_domain(pattern: str, *, with_leads: bool = True) -> sa.ColumnElement[bool]:
    """Matches where any of an incident's domains fits. Without leads, which may be many, each incident is looked up."""
    if not with_leads:
        return sa.exists().where(IncidentDomain.incident_id == Incident.id, _fits(pattern))
    return Incident.id.in_(sa.select(IncidentDomain.incident_id).where(_fits(pattern)))


def only_in_domain(pattern: str) -> sa.ColumnElement[bool]:
    """Matches where an incident's domains account for all of it, and all of them fit."""
    defining = sa.exists().where(IncidentDomain.incident_id == Incident.id, IncidentDomain.defining)
    return defining & ~defining.where(~_fits(pattern))


def _fits(pattern: str) -> sa.ColumnElement[bool]:
    like = re.sub(r"\*+", "%", re.sub(r"[%_/]", r"/\g<0>", pattern))
    return IncidentDomain.name.like(like, escape="/") | IncidentDomain.name.like(f"%.{like}", escape="/")
