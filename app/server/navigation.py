"""The links down the side of every page."""

from dataclasses import dataclass
from itertools import chain

from flask import current_app, request

from app.accounts.access import may, role_for


@dataclass(frozen=True)
class Link:
    endpoint: str
    label: str
    icon: str
    """The name of a Bootstrap icon."""
    key: str = ""
    """What to press after g."""
    also: tuple[str, ...] = ()
    """Other blueprints whose pages belong under it."""

    @property
    def here(self) -> bool:
        """Whether this is the page shown or, where that has no link, the first link that leads toward it."""
        own = (link for link in _LINKS if link.endpoint == request.endpoint)
        related = (link for link in _LINKS if request.blueprint in (link.endpoint.partition(".")[0], *link.also))
        return self is next(chain(own, related), None)


PARTS = {
    "": [
        Link("dashboard.index", "Dashboard", "speedometer2", "d"),
        Link("triage.index", "Triage", "inbox", "t", also=("cases", "explanations")),
        Link("search.index", "Flows", "search", "f", also=("flows", "domains")),
        Link("hosts.index", "Hosts", "pc-display", "h"),
        Link("suppressions.index", "Suppressions", "bell-slash", "p"),
    ],
    "Detection": [
        Link("sensors.index", "Sensors", "broadcast", "s"),
        Link("datasets.index", "Datasets", "database", "u"),
        Link("models.index", "Models", "cpu", "m"),
        Link("adaptation.index", "Learning", "arrow-repeat", "l"),
        Link("studies.index", "Studies", "clipboard-data"),
        Link("jobs.index", "Jobs", "list-task", "j"),
    ],
    "Set-up": [
        Link("tokens.index", "API", "key", also=("reference",)),
        Link("sensors.behaviours", "Behaviours", "sliders", also=("threat_lists",)),
        Link("destinations.index", "Destinations", "send"),
        Link("accounts.index", "Users", "people"),
        Link("accounts.audit", "Audit log", "journal-text"),
        Link("operations.index", "System", "hdd-stack"),
    ],
}
ACCOUNT = Link("accounts.account", "Your account", "person-circle")
_LINKS = [*chain(*PARTS.values()), ACCOUNT]


def navigation() -> list[tuple[str, list[Link]]]:
    """Each part's heading, and the links that the user may follow."""
    return [
        (heading, [link for link in links if may(role_for(current_app, link.endpoint) or "")])
        for heading, links in PARTS.items()
    ]
