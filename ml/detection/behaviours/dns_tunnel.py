"""DNS tunnels: data carried in the names under one domain, and in the answers to them.

Caches would swallow a repeated question, so every name of a tunnel is new. Only the first question for a name counts,
which also passes over a resolver that forwards it. Content networks and telemetry make up names too, but their
clients go on to connect to the answer. Reputation services are asked about addresses, domains and digests. Some
antivirus products really do send data this way, but through a resolver, to a popular domain that only its owner serves.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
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
from ml.detection.domain_names import registered_domain
from ml.detection.policy import LONG_PAUSE, IncidentPolicy
from ml.detection.prevalence import Prevalence
from ml.detection.reputation import has_tenants, is_popular
from ml.detection.traffic_batch import Traffic
from ml.flows.addresses import AddressCodec
from ml.flows.labels import BOT

_ROUTINE_TYPES = ("A", "AAAA", "HTTPS", "SVCB", "NS", "SOA", "DS", "CAA", "NAPTR")
_RAW_TYPE = re.compile(r"NULL|KEY|TYPE65\d\d\d")
# Encoded data mixes letters with digits, heaps up consonants, is not text, or is longer than words are.
_ENCODED = r"[a-z]\d+[a-z]+\d|\d[a-z]+\d+[a-z]|[b-df-hj-np-tv-xz]{6}|[0-9a-f]{8}|[a-z0-9]{24}|[^a-z0-9._-]"
_is_encoded = re.compile(rf"(?=.*[^.-]{{8}}).*(?:{_ENCODED})").match
# Reverse lookups, blocklists of addresses and of domains, names with a search suffix, and service discovery.
_ORDINARY = (
    r"\.arpa$|^(\d{1,3}\.){4}|^([0-9a-f]\.){32}|\.(com|net|org)\.[^.]+\.[^.]{3,}\.|\.(com|net|org)\.[^.]{4,}\.|"
    r"(^|\.)_(tcp|udp|tls|msdcs|sites|domainkey|dmarc|spf|mta-sts|acme-challenge)\.|^xn--"
)
_is_browser_probe = re.compile(r"[a-z]{7,15}(?:\.[a-z-]+)*").fullmatch
_is_digest = re.compile(
    r"(?:[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-z]{26}|[0-9a-f]{32}\.[0-9a-f]{32})(?:\.[a-z.-]+)?"
).fullmatch
_MANY_CLIENTS, _MOST_HOSTS, _MOST_LABELS = 10, 50, 64
_RESOLVER_SERVERS = 10
"""A host that asks so many name servers is a resolver."""
_STREAM = 50
"""A stream of names is this many times the fewest, at one a second or faster."""


class DnsTunnel(DetectorSettings, title="DNS tunnel"):
    """A host carries data in its questions for names under one domain, or in the answers."""

    names: int = Field(
        default=20,
        ge=8,
        le=1000,
        title="Names",
        description="The fewest new, encoded names in address lookups. Long names and other record types need fewer.",
    )


@dataclass
class Zone(Suspect):
    """The new names under one domain."""

    clients: Counter[str] = field(default_factory=Counter)
    servers: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    signs: Counter[str] = field(default_factory=Counter)
    labels: dict[str, None] = field(default_factory=dict)
    """The latest ones. A label that recurs is part of the address, not data."""
    characters: int = 0
    answer_bytes: int = 0
    example: str = ""

    def add(self, lookup: DnsLookup, subdomain: str) -> None:
        labels = subdomain.split(".")
        data = ".".join(label for label in labels if label not in self.labels)
        self.labels = dict.fromkeys([*labels, *self.labels][:_MOST_LABELS])
        kind, answers = lookup.type or "A", lookup.answers or []
        answer_bytes = max((lookup.response_bytes or 0) - (lookup.request_bytes or len(lookup.name) + 18), 0)
        carrier, encoded = kind not in _ROUTINE_TYPES, bool(_is_encoded(data))
        encoded &= carrier or lookup.status == "NOERROR" or not _is_browser_probe(subdomain)
        coded = any(answer.startswith("127.") for answer in answers)
        signs = {
            "raw": bool(_RAW_TYPE.fullmatch(kind)),
            "encoded": encoded,
            "long": encoded and len(data) >= 48,
            "carrier": carrier and encoded,
            "download": carrier and answer_bytes >= 150 and (encoded or any(map(str.isdigit, subdomain))),
        }
        if not any(signs.values()):
            return
        signs |= {
            "names": True,
            "digest": bool(_is_digest(subdomain)),
            "coded": coded,
            "unusual": carrier and kind != "TXT",
            "resolved": not carrier and bool(answers) and not coded and answers[0] not in ("0.0.0.0", "::"),
            "alias": not carrier and len(answers) > 1 and registered_domain(answers[0]) is not None,
        }
        self.signs.update(sign for sign, shown in signs.items() if shown)
        self.characters, self.answer_bytes = self.characters + len(data), self.answer_bytes + answer_bytes
        self.example = max(self.example, lookup.name, key=len)
        for counter, value in ((self.clients, lookup.client), (self.servers, lookup.server), (self.types, kind)):
            if value in counter or len(counter) < _MOST_HOSTS:
                counter[value] += 1

    def strength(self, fewest: int, popular: bool = False) -> float:
        """1 or more for a tunnel."""
        signs, names = self.signs, self.signs["names"]
        if not names or max(signs["visited"] * 5, signs["alias"] * 2) >= names > 2 * signs["raw"]:
            return 0
        digests = signs["digest"] >= 0.9 * names
        if digests and signs["coded"]:
            return 0
        # Names that resolve may be for connections that the sensor does not see, and digests for a reputation service.
        doubt = 3 if digests or signs["resolved"] * 2 > names else 1
        weights = {"raw": 6.7, "long": 4 / doubt, "carrier": 3 / doubt, "download": 1, "encoded": 1 / doubt}
        if popular:
            weights |= {"long": 0.2 / doubt, "encoded": 0}
        strength = max(signs[sign] * weight for sign, weight in weights.items()) / fewest
        # What many hosts do a little of is the site's own software.
        share = max(self.clients.values()) / names
        return 0 if len(self.clients) >= _MANY_CLIENTS and share < 0.5 else strength * (share if strength < 3 else 1)

    def is_like_reputation_lookups(self, fewest: int) -> bool:
        """Those ask for addresses or text, and come with what the user does, not in a stream."""
        names = self.signs["names"]
        is_stream = names >= max(_STREAM * fewest, self.last - self.first) and self.signs["coded"] * 2 < names
        return not (is_stream or self.signs["raw"] or self.signs["unusual"] * 5 >= names)


class TunnelReader:
    def __init__(self, detector: Detector, settings: DnsTunnel) -> None:
        self._detector, self._fewest = detector, settings.names
        self._zones, self._seen = Suspects(Zone, LONG_PAUSE), SeenBefore(400_000)
        self._unvisited: dict[str, str] = {}
        """Recent names that resolved, with their domains."""
        self._resolving, self._asked = Prevalence(), Prevalence()
        """How many hosts ask each server for ordinary names, and how many servers each host asks."""

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if len(dns := traffic.events.of("dns")):
            carrier = ~dns.have("operation", *_ROUTINE_TYPES)
            odd = names_where(dns, lambda names: pc.match_substring_regex(names, _ENCODED))
            chosen, ordinary = (plain := is_plain_dns(dns)) & (carrier | odd), plain & ~(carrier | odd)
            self._resolving.add(dns.src[ordinary], dns.dst[ordinary])
            self._asked.add(dns.dst[plain], dns.src[plain])
            if chosen.any():
                dns = first_of_each(dns, chosen, "name")
                for lookup in lookups(dns.where(pc.invert(pc.match_substring_regex(dns["name"], _ORDINARY)))):
                    if self._seen.add(lookup.name):
                        self._add(lookup)
        if self._unvisited and (len(traffic.flows) or len(traffic.events)):
            self._note_visits(traffic)
        for domain, zone in self._zones.changed(traffic):
            strength = zone.strength(self._fewest)
            # The list of popular names is slow to load, so it is asked last.
            if strength >= 0.5 and is_popular(zone.example):
                is_service = not has_tenants(zone.example) and zone.is_like_reputation_lookups(self._fewest)
                is_service = is_service and self._is_resolved(zone, traffic.addresses)
                strength = 0 if is_service else zone.strength(self._fewest, popular=True)
            if strength >= 0.5 or zone.reported:
                yield self._detector.assessed(_assessment(domain, zone, strength))

    def _is_resolved(self, zone: Zone, addresses: AddressCodec) -> bool:
        """Whether its names reach the domain's owner. A client that calls its own server can put any domain in them."""
        client, server = (hosts.most_common(1)[0][0] for hosts in (zone.clients, zone.servers))
        numbers = addresses.encode(pa.array([client, server]))[0]
        return (
            addresses.is_home(server)
            or self._resolving.hosts(numbers[1]) > 0
            or self._asked.hosts(numbers[0]) >= _RESOLVER_SERVERS
        )

    def _add(self, lookup: DnsLookup) -> None:
        domain, last = registered_domain(lookup.name), lookup.name.rpartition(".")[2]
        # A client that speaks straight to its server needs no domain, so its names may end in data.
        if len(last) >= 8 and not last.isalpha() and _is_encoded(last):
            domain, subdomain = lookup.server, lookup.name
        elif domain and domain != lookup.name:
            subdomain = lookup.name[: -len(domain) - 1]
        else:
            return
        self._zones.touch(domain, lookup.time, lookup.connection).add(lookup, subdomain)
        if lookup.answers and lookup.type in _ROUTINE_TYPES:
            self._unvisited[lookup.name] = domain

    def _note_visits(self, traffic: Traffic) -> None:
        visited = set(traffic.names.name[traffic.flows["port"] > 53].tolist()) if len(traffic.names.name) else set()
        for kind in ("tls", "http"):
            visited.update(traffic.events.of(kind).encoded("name")[0])
        for name in visited & self._unvisited.keys():
            if zone := self._zones.get(self._unvisited.pop(name)):
                zone.signs["visited"] += 1
        if len(self._unvisited) > 20_000:
            self._unvisited = dict(list(self._unvisited.items())[-10_000:])


def _assessment(domain: str, zone: Zone, strength: float) -> Assessment:
    # A resolver asks for parts of its clients' names, and may be seen to ask before they are.
    clients = [client for client, _ in zone.clients.most_common()]
    clients = [client for client in clients if client not in zone.servers] or clients
    named = registered_domain(domain) is not None
    severity = "high" if strength >= 3 else "medium" if strength >= 1 or zone.reported else LEAD
    example = zone.example if len(zone.example) <= 70 else f"{zone.example[:30]}…{zone.example[-30:]}"
    evidence = (
        f"{clients[0]} asked for {zone.signs['names']:,} new names {'under' if named else 'at'} {domain} "
        f"({', '.join(kind for kind, _ in zone.types.most_common(3))}), which held {zone.characters:,} characters"
        f"{f' and drew {zone.answer_bytes:,} bytes of answers' if zone.answer_bytes else ''}, such as {example}."
    )
    title = f"DNS tunnel from {clients[0]} to {domain}"
    return zone.assessment(domain, severity, title, evidence, clients, list(zone.servers), domains=[domain] * named)


DETECTOR = Detector(
    "dns_tunnel",
    IncidentPolicy(
        "DNS tunnel",
        BOT,
        "T1071.004",
        pause=LONG_PAUSE,
        next_step="Find the process that asks for these names, and block the domain at the resolver.",
    ),
    DnsTunnel,
    TunnelReader,
    events=("dns",),
)
