"""DNS spoofing: forged answers that race the real ones, and a host that claims other hosts' local names.

A forger may use the resolver's address as its own, but must give away where it wants its victims to go. Evidence is
therefore gathered by the address in the answer.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ml.detection.behaviours.lookups import DnsLookup, Suspect, Suspects, is_plain_dns, lookups
from ml.detection.contract import LEAD, Assessment, Detector, DetectorSettings, Finding
from ml.detection.domain_names import registered_domain
from ml.detection.policy import PAUSE, IncidentPolicy
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.labels import OTHER

_SERVICES = {"llmnr": "LLMNR", "nbns": "NBNS", "mdns": "mDNS"}
_SECOND = "second answer"
_RACE_SECONDS, _MOST = 5, 50
_ALIAS_WEIGHT = 0.75
"""In NBNS and mDNS a host also answers for its workgroup or its aliases, so a name counts for less."""
# Browsers hide their address behind a new random mDNS name for each call.
_RANDOM_NAME = r"^[0-9a-f]{8}-[0-9a-f-]{27}\.local$"


class DnsSpoofing(DetectorSettings, title="DNS spoofing"):
    """Questions get two conflicting answers, or one host answers local name queries for many names."""

    names: int = Field(
        default=3,
        ge=2,
        le=50,
        title="Names",
        description="The fewest names that lead to one address. NBNS and mDNS, where hosts have aliases, need more.",
    )


@dataclass
class NameClaimant(Suspect):
    weights: dict[str, float] = field(default_factory=dict)
    """How much each claimed name counts."""
    victims: dict[str, None] = field(default_factory=dict)
    services: set[str] = field(default_factory=set)
    conflict: str = ""

    def add(self, name: str, weight: float, *victims: str) -> None:
        if len(self.weights) < _MOST:
            self.weights[name] = max(weight, self.weights.get(name, 0))
        if len(self.victims) < _MOST:
            self.victims |= dict.fromkeys(victims)


def _addresses(lookup: DnsLookup) -> list[IPv4Address | IPv6Address]:
    return [address for address in map(_address, lookup.answers or ()) if address is not None]


@lru_cache(maxsize=4096)
def _address(answer: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(answer)
    return None


class SpoofReader:
    def __init__(self, detector: Detector, settings: DnsSpoofing) -> None:
        self._detector, self._fewest = detector, settings.names
        self._claims = Suspects(NameClaimant, PAUSE)
        self._askers: dict[str, str] = {}
        """Who last asked for each mDNS name, since the answers go to everybody."""
        self._recent: deque[Events] = deque(maxlen=_RACE_SECONDS)
        """The ends of the latest parts, since a first answer may have come in one of those."""

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if len(dns := traffic.events.of("dns")):
            if len(others := dns.where(~is_plain_dns(dns))):
                self._read_local(others)
                self._read_second_answers(dns, others.where(pc.equal(others["detail"], _SECOND)))
            self._recent.append(dns if len(dns) <= 5000 else dns.where(dns.seconds >= dns.seconds[-5000]).detached())
        for address, claim in self._claims.changed(traffic):
            strength = sum(claim.weights.values()) / self._fewest
            if strength >= (0.3 if claim.conflict else 0.6):
                yield self._detector.assessed(_assessment(address, claim, strength))

    def _read_local(self, dns: Events) -> None:
        if len(self._askers) > 20_000:
            self._askers.clear()
        local = dns.where(pc.is_in(dns["detail"], pa.array(_SERVICES)))
        local = local.where(pc.is_in(local["operation"], pa.array(["A", "NB", "ANY"])))
        for lookup in lookups(local.where(pc.invert(pc.match_substring_regex(local["name"], _RANDOM_NAME)))):
            # NetBIOS cuts names after 15 characters.
            name, mdns = lookup.name.partition(".")[0][:15], lookup.detail == "mdns"
            if mdns and not lookup.answers and lookup.type == "A":
                self._askers[name] = lookup.client
            addresses = [str(address) for address in _addresses(lookup) if address.version == 4]
            # Hosts announce their own mDNS names unasked.
            if len(addresses) != 1 or (mdns and name not in self._askers):
                continue
            claim = self._claims.touch(addresses[0], lookup.time, lookup.connection)
            # Whoever answers for WPAD becomes the asker's proxy, and a real proxy's name is in DNS.
            weight = (self._fewest if name == "wpad" else 1) * (1 if lookup.detail == "llmnr" else _ALIAS_WEIGHT)
            claim.add(name, weight, self._askers[name] if mdns else lookup.client)
            claim.services.add(_SERVICES[lookup.detail or ""])

    def _read_second_answers(self, dns: Events, seconds: Events) -> None:
        if not len(seconds):
            return
        firsts: dict[tuple[int, str, str | None], DnsLookup] = {}
        for part in (*self._recent, dns):
            same = pc.is_in(part["name"], seconds["name"].unique()).to_numpy() & is_plain_dns(part)
            firsts |= {
                (each.connection, each.name, each.type): each for each in lookups(part.where(same)) if each.status
            }
        for second in lookups(seconds):
            if first := firsts.get((second.connection, second.name, second.type)):
                self._compare(first, second)

    def _compare(self, first: DnsLookup, second: DnsLookup) -> None:
        # The forged answer is the one with a private address, or else the one that won the race.
        forged, real = sorted((first, second), key=lambda each: all(one.is_global for one in _addresses(each)))
        given, true = _addresses(forged), _addresses(real)
        # A server that balances load answers a duplicated question with another address of the same network.
        near = any(one.packed[:2] == other.packed[:2] and one.is_global for one in given for other in true)
        if not given or not (true or real.status == "NXDOMAIN") or near or set(given) & set(true):
            return
        claim = self._claims.touch(str(given[0]), second.time, second.connection)
        diverted = bool(true) and true[0].is_global and not given[0].is_global
        claim.add(
            registered_domain(first.name) or first.name, self._fewest if diverted else 1, first.client, first.server
        )
        claim.conflict = (
            f"One question of {first.client} for {first.name} was answered both with {given[0]} and with "
            f"{true[0] if true else real.status}"
        )


def _assessment(address: str, claim: NameClaimant, strength: float) -> Assessment:
    names, severity = list(claim.weights), "high" if strength >= 2 else "medium" if strength >= 1 else LEAD
    if claim.conflict:
        others = f", and names under {len(names) - 1} more domains had such answers" * (len(names) > 1)
        evidence, technique = f"{claim.conflict}{others}.", "T1557"
    else:
        asked = f"{len(names)} names, such as {', '.join(names[:4])}" if len(names) > 1 else names[0]
        evidence = f"{' and '.join(sorted(claim.services))} answers gave {address} as the address of {asked}."
        technique = "T1557.001"
    title, victims = f"DNS spoofing that leads to {address}", [each for each in claim.victims if each != address]
    return claim.assessment(address, severity, title, evidence, [address], victims, domains=names, technique=technique)


DETECTOR = Detector(
    "dns_spoofing",
    IncidentPolicy(
        "DNS spoofing",
        OTHER,
        "T1557",
        next_step="Find the device with the address in the answers, and see who then connected or logged in to it.",
    ),
    DnsSpoofing,
    SpoofReader,
    events=("dns",),
)
