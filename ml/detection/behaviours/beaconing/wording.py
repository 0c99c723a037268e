"""A scored channel as an assessment."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ml.detection.behaviours.beaconing.protocol import ProtocolFlag
from ml.detection.behaviours.beaconing.signs import LEAD_WEIGHT, Channel
from ml.detection.contract import Assessment, channel_keys
from ml.detection.domain_names import registered_domain
from ml.detection.incident_wording import count, duration, reasons
from ml.flows.addresses import AddressCodec


def describe(
    key: str, channel: Channel, signs: dict[str, float], severity: str, texts: Mapping[int, str], hosts: AddressCodec
) -> Assessment:
    """`texts` has the names that the contacts give by number."""
    contacts, proxied = channel.contacts, bool(channel.marks & ProtocolFlag.PROXIED)
    client, servers = hosts.text(contacts["src"][0]), list(map(hosts.text, _commonest_first(contacts["dst"])))
    names = [texts[name] for name in _commonest_first(contacts["name"]) if name]
    domains = [name for name in names if registered_domain(name)]
    servers += [name for name in names if proxied and name not in domains]
    where = domains[0] if domains else servers[0] if len(servers) == 1 else count(len(servers), "server")
    via = "a destination behind the proxy " * (proxied and not names)
    port = "" if (domains and proxied) or np.ptp(contacts["port"]) else f" port {channel.port}"
    connections = count(max(channel.connections, 1), "connection")
    # A proxy's port carries the client's other traffic too.
    keys = contacts["connection"] if proxied else channel_keys(contacts["src"], contacts["dst"], contacts["port"])
    return Assessment(
        key=key,
        severity=severity,
        score=min(0.5 + max(sum(signs.values()) - LEAD_WEIGHT, 0) / 12, 0.99),
        title=f"{client} {'keeps calling' if channel.connections > 1 else 'called'} {via}{where}{port}",
        evidence=f"In {connections} over {duration(channel.last - channel.first)}: {reasons(signs)}.",
        sources=[client],
        targets=servers,
        first_seen=channel.first,
        last_seen=channel.last,
        flow_keys=np.unique(keys),
        domains=domains,
        technique=_technique(channel.marks),
        parts=signs,
    )


def combine(latest: Assessment, every: list[Assessment]) -> Assessment:
    """The assessments of several channels to one destination, under the key of the first."""
    strongest = max(every, key=lambda each: (each.severity == "high", each.score))
    sources = list(dict.fromkeys(source for each in every for source in each.sources))
    action = strongest.title.partition(" ")[2].replace("keeps ", "keep ")
    return replace(
        strongest,
        key=every[0].key,
        title=f"{len(sources)} hosts {action}" if sources[1:] else latest.title,
        evidence=f"From {strongest.sources[0]}, i{strongest.evidence[1:]}",
        sources=sources,
        targets=list(dict.fromkeys(target for each in every for target in each.targets)),
        domains=list(dict.fromkeys(domain for each in every for domain in each.domains)),
        first_seen=min(each.first_seen for each in every),
        last_seen=max(each.last_seen for each in every),
        flow_keys=np.concatenate([each.flow_keys for each in every]),
    )


def _commonest_first(values: np.ndarray) -> list[int]:
    return [value for value, _ in Counter(values.tolist()).most_common()]


def _technique(marks: int) -> str | None:
    return "T1071.001" if marks & ProtocolFlag.HTTP else "T1573" if marks & ProtocolFlag.TLS else None
