"""Which inside hosts an incident is about, and which incidents and leads therefore make one case."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from ml.detection.techniques import TECHNIQUES

QUIET = timedelta(days=7)
"""After this long without an incident, a host's next one begins another case."""
INDEPENDENT_LEADS = 3
"""Leads of this many families open a case."""
MOST_FOLLOWED = 20
"""One incident that reaches more hosts than this would put much of a network into one case."""
_MOVING_TACTICS = ("Lateral Movement", "Execution", "Persistence")


def is_movement(family: str, technique: str | None) -> bool:
    """Whether a source that does this gains a hold on its target."""
    known = TECHNIQUES.get(technique or "")
    return family == "lateral movement" or bool(known and known.tactic_name in _MOVING_TACTICS)


def case_hosts(sources: Sequence[str], targets: Sequence[str], *, moves: bool) -> list[str]:
    """The hosts whose case an incident joins, from its inside sources and targets, the busiest first.

    Hosts that only call the same server stay apart, since one updater would otherwise join them all.
    """
    if not sources:
        return list(targets) if len(targets) == 1 else []
    reached = targets if moves and len(targets) <= MOST_FOLLOWED else ()
    return list(dict.fromkeys((sources[0], *reached)))


@dataclass
class HostPeriod:
    """A time in which a host belongs to a case."""

    address: str
    first_seen: datetime
    last_seen: datetime
    case_id: int
    id: int | None = None


class CaseLinker:
    """Gives each incident its case. New cases have negative numbers, until the caller stores them."""

    def __init__(self, periods: Iterable[HostPeriod] = ()) -> None:
        self.periods: dict[str, list[HostPeriod]] = defaultdict(list)
        for period in periods:
            self.periods[period.address].append(period)
        self.merged: dict[int, int] = {}
        self._numbers = count(-1, -1)

    def add(
        self,
        hosts: Sequence[str],
        first: datetime,
        last: datetime,
        *,
        lead: bool = False,
        case: int | None = None,
        linked: Collection[str] = (),
    ) -> int:
        """One that has grown gives its `case` and the hosts that it has `linked` already, so that a split holds."""
        near = {host: self._period(host, first, last) for host in hosts}
        joined = {period.case_id for host, period in near.items() if period and host not in linked}
        cases = {self.current(each) for each in (joined | {case} if case else joined)} or {next(self._numbers)}
        oldest = min(cases, key=lambda number: (number < 0, abs(number)))
        self.merged |= dict.fromkeys(cases - {oldest}, oldest)
        for host, period in near.items():
            if period is None:
                self.periods[host].append(HostPeriod(host, first, last, oldest))
            elif not lead:
                # Many hosts have a lead every day, and their cases would never end if leads prolonged them.
                period.first_seen, period.last_seen = min(period.first_seen, first), max(period.last_seen, last)
        return oldest

    def current(self, case: int) -> int:
        """The case that one has become part of, or itself."""
        while case in self.merged:
            case = self.merged[case]
        return case

    def _period(self, host: str, first: datetime, last: datetime) -> HostPeriod | None:
        def apart(period: HostPeriod) -> timedelta:
            return max(period.first_seen - last, first - period.last_seen)

        return min((each for each in self.periods[host] if apart(each) <= QUIET), key=apart, default=None)
