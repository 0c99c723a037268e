"""Generated domains: malware tries made-up names until it finds one that its operator has registered.

Most of them therefore fail. Typing errors and dead sites fail too, but few of those look generated, so what counts is
the share of odd names among a host's latest failures.
"""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from ml.detection.behaviours.lookups import (
    DnsLookup,
    SeenBefore,
    Suspect,
    Suspects,
    first_of_each,
    is_plain_dns,
    lookups,
    names_where,
)
from ml.detection.contract import LEAD, Assessment, Detector, DetectorSettings, Finding
from ml.detection.domain_names import has_public_suffix
from ml.detection.generated_names.labels import ChosenLabel, chosen_label
from ml.detection.generated_names.scoring import evaluation, name_scores
from ml.detection.policy import LONG_PAUSE, IncidentPolicy
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.hash_keys import group, key_of, number
from ml.flows.labels import BOT

# Scoring every name that resolves would be slow, so only those are scored whose last but one label is hard to say.
_HARD_TO_SAY = r"([b-df-hj-np-tv-xz]{5}|[a-z]\d+[a-z]+\d)[^.]*\.([^.]+|ddns\.net|duckdns\.org)$"
_OTHER_ROOTS = ("bit", "bazar", "coin", "emc", "lib")
"""Blockchain suffixes, which no authority can take down."""
MODERATE, ODD, VERY_ODD = 1, 2, 3
"""Levels: a name scores above 90%, 99% or 99.9% of popular names."""
_BURST_SECONDS, _MOST_NAMES, _SUCCESSES_A_NAME = 600, 40, 4


class GeneratedDomains(DetectorSettings, title="Generated domains"):
    """A host asks for domains that look made up by a program, and most do not exist."""

    names: int = Field(
        default=5,
        ge=3,
        le=20,
        title="Names",
        description="The fewest odd names that fail. Names that are only somewhat odd need three times as many.",
    )


class ScoredName(NamedTuple):
    chosen: ChosenLabel
    score: float
    level: int
    lookup: DnsLookup
    successes: int
    """How many of the host's questions had been answered by then."""


@dataclass
class AskingHost(Suspect):
    failures: deque[ScoredName] = field(default_factory=lambda: deque(maxlen=120))
    resolved: deque[ScoredName] = field(default_factory=lambda: deque(maxlen=_MOST_NAMES))
    """Only the odd ones."""
    shown: dict[ChosenLabel, ScoredName] = field(default_factory=dict)
    count: int = 0
    """How many names are part of the incident."""
    grown: bool = False

    def add(self, name: ScoredName, fewest: int) -> None:
        if name.lookup.answers:
            for slow in [each for each in self.failures if each.chosen == name.chosen]:
                self.failures.remove(slow)
            if name.level < ODD:
                return
            self.resolved.append(name)
            # A sinkhole or a sandbox gives every name the same address. Ad blockers give a null one.
            address = name.lookup.answers[-1]
            run = [each for each in self.resolved if address in (each.lookup.answers or ())]
            run = [] if address.startswith(("0.", "127.", "::")) else run[-2 * fewest :]
            found = run if len(run) == 2 * fewest and _is_dense(run) else []
        else:
            self.failures.append(name)
            found = self._failing_run(name.lookup.time, fewest)
        if found and not self.count:
            self.first, self.count = found[0].lookup.time, len(found)
            for each in found:
                self._show(each)
        elif name.level >= (VERY_ODD if not self.count else MODERATE if found else ODD):
            self.count += bool(self.count)
            self._show(name)

    def _failing_run(self, now: float, fewest: int) -> list[ScoredName]:
        # One label under many suffixes is one name.
        latest = list({each.chosen.label: each for each in self.failures}.values())
        if sum(each.level >= MODERATE for each in latest[-6 * fewest :]) < fewest:
            return []
        for level, seconds, needed, among, dense in (
            (ODD, LONG_PAUSE, fewest, 2 * fewest, True),
            (MODERATE, _BURST_SECONDS, 3 * fewest, 4 * fewest, True),
            # Among many lookups that succeed, as a crawler's or a resolver's, a short run may be chance.
            (ODD, LONG_PAUSE, 2 * fewest + 2, 2 * fewest + 4, False),
            (MODERATE, _BURST_SECONDS, 5 * fewest + 2, 6 * fewest, False),
        ):
            run = [each for each in latest[-among:] if each.level >= level and now - each.lookup.time <= seconds]
            if len(run) >= needed and (not dense or _is_dense(run)):
                return run
        return []

    def _show(self, name: ScoredName) -> None:
        self.grown = True
        self.flow_keys.append(name.lookup.connection)
        self.shown[name.chosen] = name
        if len(self.shown) > _MOST_NAMES:
            del self.shown[min(self.shown.values(), key=_interest).chosen]

    def saw(self, time: float, flow_key: int) -> None:
        """Only the flows of odd names belong to the incident."""
        self.first, self.last = min(self.first, time), max(self.last, time)


def _is_dense(run: list[ScoredName]) -> bool:
    return run[-1].successes - run[0].successes <= _SUCCESSES_A_NAME * len(run)


def _interest(name: ScoredName) -> tuple[bool, float]:
    """An odd name that resolves may be the controller."""
    return bool(name.lookup.answers), name.score


@lru_cache(maxsize=1 << 15)
def _public_label(name: str) -> ChosenLabel | None:
    """Nobody can register a name under a private suffix, which a search list probably added."""
    chosen = chosen_label(name)
    return chosen if chosen and (has_public_suffix(chosen.domain) or chosen.suffix in _OTHER_ROOTS) else None


class DomainReader:
    def __init__(self, detector: Detector, settings: GeneratedDomains) -> None:
        self._detector, self._fewest = detector, settings.names
        self._hosts, self._seen = Suspects(AskingHost, LONG_PAUSE, 5000), SeenBefore(400_000)
        self._successes: Counter[str] = Counter()
        self._asked_of = SeenBefore(200_000)
        """Servers with the domains that they were asked for. Their own questions for these are on a client's behalf."""

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if new := list(self._new_names(traffic)):
            domains = list({chosen.domain for chosen, *_ in new})
            scores = dict(zip(domains, name_scores(domains).tolist(), strict=True))
            thresholds = evaluation()["thresholds"].values()
            for chosen, lookup, successes in new:
                if (lookup.client, chosen) not in self._asked_of:
                    score = scores[chosen.domain]
                    level = sum(score > threshold for threshold in thresholds)
                    name = ScoredName(chosen, score, level, lookup, successes)
                    self._hosts.touch(lookup.client, lookup.time, lookup.connection).add(name, self._fewest)
        for client, host in self._hosts.changed(traffic):
            forwarded = sum((client, chosen) in self._asked_of for chosen in host.shown)
            if host.grown and 2 * forwarded < len(host.shown):
                host.grown = False
                yield self._detector.assessed(_assessment(client, host, self._fewest))

    def _new_names(self, traffic: Traffic) -> Iterator[tuple[ChosenLabel, DnsLookup, int]]:
        if not len(dns := traffic.events.of("dns")):
            return
        failed = dns.have("status", "NXDOMAIN", "SERVFAIL", "REFUSED", None)
        hard = names_where(dns, lambda names: pc.match_substring_regex(names, _HARD_TO_SAY))
        for_address, late = dns.have("operation", "A", "AAAA"), dns["late"].fill_null(False).to_numpy()
        answered = _times_by_client(dns.where(~failed))
        wanted = is_plain_dns(dns) & for_address & (failed | hard | late)
        for lookup in lookups(first_of_each(dns, wanted, "src_ip", "name", "status")) if wanted.any() else ():
            if (lookup.status == "NOERROR" and not lookup.answers) or not (chosen := _public_label(lookup.name)):
                continue
            if self._seen.add((lookup.client, chosen, bool(lookup.answers))):
                self._asked_of.add((lookup.server, chosen))
                in_part = int(answered[lookup.client].searchsorted(lookup.time)) if lookup.client in answered else 0
                yield chosen, lookup, self._successes[lookup.client] + in_part
        self._successes.update({client: len(times) for client, times in answered.items()})
        if len(self._successes) > 100_000:
            self._successes.clear()


def _times_by_client(events: Events) -> dict[str, np.ndarray]:
    numbers, count = number(key_of(events.src), 0)
    order, bounds = group(numbers, count)
    clients = events.take(order[bounds[:-1]])["src_ip"].to_pylist()
    return dict(zip(clients, np.split(events.seconds.take(order), bounds[1:-1]), strict=False))


def _assessment(client: str, host: AskingHost, fewest: int) -> Assessment:
    names = sorted(host.shown.values(), key=_interest, reverse=True)
    failed = [name for name in names if not name.lookup.answers]
    examples = ", ".join(
        f"{name.chosen.domain} ({min(int(name.score * 100), 99) / 100:.2f})" for name in (failed or names)[:3]
    )
    if not host.count:
        severity, title = LEAD, f"{client} asked for a domain that looks generated"
        evidence = f"{client} asked for {examples}, which the network scores above 99.9% of popular names."
    else:
        severity, title = "high" if host.count >= 4 * fewest else "medium", f"Generated domains asked for by {client}"
        outcome = "failed or went unanswered" if failed else "led to one address"
        live = f", while {names[0].chosen.domain} resolved" if failed and names[0].lookup.answers else ""
        evidence = f"{client} asked for {host.count:,} odd domains; {examples} and others {outcome}{live}."
    servers = [server for server, _ in Counter(name.lookup.server for name in names).most_common()]
    domains = [name.chosen.domain for name in names]
    return host.assessment(client, severity, title, evidence, [client], servers, domains=domains)


DETECTOR = Detector(
    "generated_domains",
    IncidentPolicy(
        "generated domains",
        BOT,
        "T1568.002",
        pause=LONG_PAUSE,
        next_step="See which of the names resolved and what the host sent there, then find the process that asks.",
    ),
    GeneratedDomains,
    DomainReader,
    events=("dns",),
)
