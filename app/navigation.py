"""The links down the side of every page."""

from dataclasses import dataclass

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

    @property
    def here(self) -> bool:
        """Whether this is the page shown or, where that has no link, the first link into its blueprint."""
        endpoints = [link.endpoint for links in PARTS.values() for link in links]
        kin = [each for each in endpoints if each.partition(".")[0] == request.blueprint]
        if request.endpoint == "accounts.account":
            return False
        return self.endpoint == (request.endpoint if request.endpoint in endpoints else next(iter(kin), None))


PARTS = {
    "": [
        Link("dashboard.index", "Dashboard", "speedometer2", "d"),
        Link("triage.index", "Triage", "inbox", "t"),
        Link("search.index", "Flows", "search", "f"),
        Link("hosts.index", "Hosts", "pc-display", "h"),
        Link("suppressions.index", "Suppressions", "bell-slash", "p"),
    ],
    "Detection": [
        Link("sensors.index", "Sensors", "broadcast", "s"),
        Link("datasets.index", "Datasets", "database", "u"),
        Link("models.index", "Models", "cpu", "m"),
        Link("learning.index", "Learning", "arrow-repeat", "l"),
        Link("studies.index", "Studies", "clipboard-data"),
        Link("jobs.index", "Jobs", "list-task", "j"),
    ],
    "Set-up": [
        Link("tokens.index", "API", "key"),
        Link("sensors.behaviours", "Behaviours", "sliders"),
        Link("destinations.index", "Destinations", "send"),
        Link("accounts.index", "Users", "people"),
        Link("accounts.audit", "Audit log", "journal-text"),
        Link("operations.index", "System", "hdd-stack"),
    ],
}


def navigation() -> list[tuple[str, list[Link]]]:
    """Each part's heading, and the links that the user may follow."""
    return [
        (heading, [link for link in links if may(role_for(current_app, link.endpoint) or "")])
        for heading, links in PARTS.items()
    ]
