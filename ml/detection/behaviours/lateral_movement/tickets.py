"""Kerberoasting and AS-REP roasting: many tickets at once, which are taken only to crack their passwords."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ml.detection.contract import LEAD, Assessment
from ml.detection.event_tracking import (
    DAY,
    Activities,
    ExpiringMap,
    account_name,
    distinct_rows,
    event_rows,
    listed,
    matching,
    tally,
)
from ml.detection.incident_wording import count
from ml.detection.traffic_batch import Events

# These services run as a computer, whose password is random and cannot be cracked.
_OF_COMPUTERS = r"^(krbtgt|kadmin|cifs|ldap|host|rpcss|dns|gc|termsrv|wsman|restrictedkrbhost|[0-9a-f-]{36})/|\$(@|$)"
_WEAK_CIPHER = re.compile("rc4|des-", re.IGNORECASE)
_BURST_SECONDS, _SETTLE_SECONDS = 120.0, 10.0
_MOST_TICKETS = 1000


@dataclass(eq=False)
class _TicketBurst:
    operation: str
    client: str
    first: float
    tickets: dict[str, tuple[float, int, str, float]] = field(default_factory=dict)
    """The time, connection key, server and weight of each service's or account's ticket."""


class TicketBursts:
    def __init__(self, least: int) -> None:
        self._least = least
        self._known, self._bursts = ExpiringMap(30 * DAY, 200_000), ExpiringMap(_BURST_SECONDS)
        self._pending: dict[_TicketBurst, None] = {}
        self._activities = Activities(DAY)

    def add(self, events: Events) -> None:
        initial, granted = matching(events, "operation", "^AS$"), matching(events, "outcome", "success")
        # A real logon is first asked for its password, or goes on to use its ticket.
        ordinary = events.where(~initial | matching(events, "status", "PREAUTH"))
        for _, last, client, account in distinct_rows(ordinary, "src_ip", "account"):
            self._known.put(("AS", client, account_name(account)), last)
        wanted = events.where(granted & (initial | ~matching(events, "resource", _OF_COMPUTERS)))
        for time, key, client, server, operation, account, service, cipher in event_rows(
            wanted, "operation", "account", "resource", "detail"
        ):
            user, weak = account_name(account), bool(_WEAK_CIPHER.search(cipher or ""))
            if operation == "AS":
                name, weight = user, 1.7 if weak else 1.0
            else:
                # Programs name a service by class and host. Roasting tools may name its account instead.
                name = (service or "").lower()
                weight = (1.0 if "/" in name else 2.5) / (1 if weak else 3) * (account_name(name) != user)
            is_new = not self._known.get((operation, client, name), time)
            if operation != "AS":
                self._known.put((operation, client, name), time)
            if is_new and name and weight and not name.endswith("$"):
                # A terminal server's users each have their own services.
                owner = operation, client, operation != "AS" and user
                burst = self._bursts.get(owner, time)
                # Many people sign in to one terminal server within minutes, but not within seconds.
                if not burst or (operation == "AS" and time - burst.first > _SETTLE_SECONDS):
                    burst = self._bursts.put(owner, time, _TicketBurst(operation, client, time))
                if name not in burst.tickets and len(burst.tickets) < _MOST_TICKETS:
                    burst.tickets[name] = time, key, server, weight
                    self._pending[burst] = None

    def assessments(self, clock: float, now: float) -> Iterator[Assessment]:
        for burst in list(self._pending):
            if burst.operation != "AS" or clock - burst.first >= _SETTLE_SECONDS:
                del self._pending[burst]
                self._judge(burst)
        self._known.expire(now)
        self._bursts.expire(now)
        for activity, (operation, client) in self._activities.take_changed(now):
            number, names = len(activity.details), listed(activity.details)
            if operation == "AS":
                title, technique = f"{client} collected tickets for accounts that need no password", "T1558.004"
                what = f"Tickets for {count(number, 'account')} were given with no password asked, and never used,"
            else:
                title, technique = f"{client} collected service tickets", "T1558.003"
                what = f"Tickets for {count(number, 'service')} that it had not used before were given"
            yield activity.assessment(title, f"{what} in {activity.span}: {names}.", technique)

    def _judge(self, burst: _TicketBurst) -> None:
        tickets = {
            name: ticket
            for name, ticket in burst.tickets.items()
            if burst.operation != "AS" or not self._known.get(("AS", burst.client, name), ticket[0])
        }
        weight = sum(ticket[-1] for ticket in tickets.values()) + 1e-6
        if weight >= self._least / 2:
            for name, (time, key, server, _) in tickets.items():
                activity = self._activities.at((burst.operation, burst.client), time)
                activity.add(time, burst.client, server, "high" if weight >= self._least else LEAD, [key])
                tally(activity.details, name)
