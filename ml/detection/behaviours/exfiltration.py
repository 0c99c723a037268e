"""Exfiltration: uploads that are lopsided or unusual for their host, to a place that few hosts use."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours import ports
from ml.detection.contract import LEAD, Assessment, Detector, DetectorSettings, Finding
from ml.detection.domain_names import registered_domain
from ml.detection.event_tracking import matching
from ml.detection.incident_wording import count, duration, reasons
from ml.detection.peer_to_peer import PeerPorts
from ml.detection.policy import IncidentPolicy
from ml.detection.prevalence import COMMON_DESTINATION, RARE_DESTINATION, Prevalence, SiteHosts, rarity
from ml.detection.reputation import at_vendor, is_dynamic, is_popular
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.labels import BOT
from ml.flows.records import FlowFlag, has
from ml.flows.table import TCP

DAY = 86_400.0
_PAUSE = 3600.0
_LEAST_FLOW_BYTES = 20_000
_LOPSIDED = 4
_LEAD_WEIGHT, _INCIDENT_WEIGHT, _HIGH_WEIGHT = 3.5, 4.5, 6.5
_VOLUMES = ((40, 2.5), (10, 2.0), (1, 1.0))
"""Multiples of the least size, each with its weight."""
_MOST_UPLOADS, _MOST_CONNECTIONS = 50_000, 2_000
_FILES = "zip|rar|7z|cab|tar|dump|dmp|sqlite|pdf|officedocument"


class Exfiltration(DetectorSettings, title="Exfiltration"):
    """A host sends far more than it receives to a destination that few others use."""

    megabytes: float = Field(
        default=0.5, ge=0.05, le=100_000, title="Megabytes", description="The least upload whose size counts as a sign."
    )


@dataclass
class _Upload:
    """One host's uploads to one destination, with no long pause."""

    serial: int
    host: int
    server: int
    name: str | None
    inside: bool
    first: float
    last: float
    before: float = 0.0
    """The host's largest earlier upload there."""
    usual: float | None = None
    """The host's largest upload of earlier days, if it has been seen for a day."""
    sizes: dict[int, float] = field(default_factory=dict)
    signs: dict[str, float] = field(default_factory=dict)
    technique: str = "T1041"
    reported: tuple[str, float] = ("", 0.0)


class UploadScorer:
    def __init__(self, detector: Detector, settings: Exfiltration) -> None:
        self._detector, self._least = detector, settings.megabytes * 1e6
        self._uploads: OrderedDict[tuple[int, int | str], _Upload] = OrderedDict()
        self._largest: OrderedDict[int, dict[int, float]] = OrderedDict()
        self._prevalence, self._hosts, self._peer_ports = Prevalence(), SiteHosts(), PeerPorts()
        self._serials = itertools.count()
        self._began, self._sees_dns = np.inf, False

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        flows = traffic.flows
        own = has(flows, FlowFlag.FROM_HOME) & ~has(flows, FlowFlag.FAILED | FlowFlag.TO_MANY | FlowFlag.REPLY)
        self._prevalence.add(clients := flows["src"][own], flows["dst"][own])
        self._hosts.add(clients)
        self._peer_ports.add(flows)
        if len(flows):
            self._began = min(self._began, float(flows["end"][len(flows) // 100]))
        self._sees_dns |= len(traffic.events.of("dns")) > 0
        uploads = [*self._from_commands(traffic.events), *self._from_requests(traffic.events.of("http"))]
        uploads += self._from_flows(traffic, own)
        for upload in {upload.serial: upload for upload in uploads}.values():
            if assessment := self._assess(upload, traffic):
                yield self._detector.assessed(assessment)

    def _from_flows(self, traffic: Traffic, own: np.ndarray) -> Iterator[_Upload]:
        flows, names = traffic.flows, traffic.names
        # Calls are lopsided too, but go over UDP. So is a download whose start was missed, if its ends are swapped.
        lopsided = (flows["src_bytes"] >= np.maximum(_LEAST_FLOW_BYTES, _LOPSIDED * flows["dst_bytes"])) & own
        lopsided &= has(flows, FlowFlag.OPENED) | (flows["port"] < 1024)
        for at in np.flatnonzero(lopsided & ((flows["protocol"] == TCP) | (flows["port"] == 443))).tolist():
            flow, name, service = flows[at], names.name[at], names.service[at]
            inside, port = bool(flow["flags"] & FlowFlag.TO_HOME), int(flow["port"])
            stays_inside = inside and port not in ports.PROXIES
            if stays_inside and (port in ports.INFRASTRUCTURE or service not in ("unknown", "http", "tls")):
                continue
            upload = self._upload(flow["src"], flow["dst"], name, stays_inside, flow["start"], flow["end"])
            if len(upload.sizes) < _MOST_CONNECTIONS or flow["connection"] in upload.sizes:
                upload.sizes[int(flow["connection"])] = max(
                    upload.sizes.get(flow["connection"], 0), float(flow["src_bytes"])
                )
            elif not flow["flags"] & FlowFlag.OPEN:
                upload.sizes[0] = upload.sizes.get(0, 0) + float(flow["src_bytes"])
            if port not in (*ports.COMMON, *ports.PROXIES) and not (inside and port in ports.WEB):
                upload.signs["uses an odd port"] = 1.0
            if service == "unknown":
                upload.signs["speaks no known protocol"] = 0.5
            if self._sees_dns and not (upload.name or names.looked_up[at] or port in ports.PROXIES):
                upload.signs["goes to an address that was never looked up"] = 0.5 if inside else 1.0
            yield upload

    def _from_commands(self, events: Events) -> Iterator[_Upload]:
        """Files and mail that leave in clear, however small."""
        for upload, _ in self._begun_by(_outbound(events.of("ftp"), "STOR", "APPE", "STOU")):
            upload.signs["stores a file on an outside FTP server"], upload.technique = 3.5, "T1048.003"
            yield upload
        for upload, at in self._begun_by(messages := _outbound(events.of("smtp"), "DATA", "BDAT")):
            upload.signs["sends mail in clear to an outside server"], upload.technique = 2.5, "T1048.003"
            if messages.port[at] != 25:
                upload.signs["uses a mail submission port without TLS"] = 1.0
            yield upload

    def _from_requests(self, requests: Events) -> Iterator[_Upload]:
        """Files that are sent over plain HTTP, however small."""
        if not len(requests):
            return
        is_file, is_put = matching(requests, "sent_file_type", _FILES), requests.have("operation", "PUT")
        chosen = requests.from_home & (is_put | is_file & requests.have("operation", "POST"))
        is_file, requests = is_file[chosen], requests.where(chosen)
        for upload, at in self._begun_by(requests, requests.texts("name")):
            upload.signs[f"{'sends an archive or a document' if is_file[at] else 'puts a file'} over plain HTTP"] = 1.5
            if not upload.name:
                upload.signs["sends HTTP to a bare address"] = 1.5
            yield upload

    def _begun_by(self, events: Events, names: np.ndarray | None = None) -> Iterator[tuple[_Upload, int]]:
        """The upload that each event belongs to, with the event's place."""
        if not len(events):
            return
        for at, (size, inside) in enumerate(zip(events["request_bytes"].to_pylist(), events.to_home, strict=True)):
            name, second = None if names is None else names[at], events.seconds[at]
            upload = self._upload(events.src[at], events.dst[at], name, bool(inside), second, second)
            if len(upload.sizes) < _MOST_CONNECTIONS:
                upload.sizes.setdefault(int(events.connection[at]), float(size or 0))
            yield upload, at

    def _upload(self, host: int, server: int, name: str | None, inside: bool, start: float, end: float) -> _Upload:
        host, server, domain = int(host), int(server), registered_domain(name) if name else None
        # FTP and mail do not carry the name that their flows may have, so the address is tried first.
        key = (host, server) if (host, server) in self._uploads or not domain else (host, domain)
        upload = self._uploads.pop(key, None)
        if not upload or start > upload.last + _PAUSE:
            before = max(upload.before, sum(upload.sizes.values())) if upload else 0.0
            earlier = [size for day, size in self._largest.get(host, {}).items() if day < start // DAY]
            usual = max(earlier, default=0.0) if start - self._began >= DAY else None
            upload = _Upload(next(self._serials), host, server, None, inside, start, end, before, usual)
        upload.first, upload.last = min(upload.first, start), max(upload.last, end)
        upload.name = upload.name or (name if domain else None)
        self._uploads[key] = upload
        if len(self._uploads) > _MOST_UPLOADS:
            self._uploads.popitem(last=False)
        return upload

    def _assess(self, upload: _Upload, traffic: Traffic) -> Assessment | None:
        sent = sum(upload.sizes.values())
        if not upload.inside:
            days, day = self._largest.pop(upload.host, {}), int(upload.first // DAY)
            self._largest[upload.host] = {each: size for each, size in days.items() if abs(day - each) <= 14}
            self._largest[upload.host][day] = max(days.get(day, 0), sent)
            if len(self._largest) > _MOST_UPLOADS:
                self._largest.popitem(last=False)
        signs = self._signs(upload, sent)
        # Counting a destination's hosts takes the longest, so it is done only where it can matter.
        if sum(signs.values()) + RARE_DESTINATION >= _LEAD_WEIGHT:
            if (hosts := self._prevalence.hosts(upload.server)) <= 3:
                signs["few hosts use the destination"] = rarity(len(self._hosts))
            else:
                signs[f"{hosts} hosts use the destination"] = COMMON_DESTINATION
            if "uses an odd port" in signs and self._peer_ports.are_many(upload.host):
                signs["its host has many peers on odd ports"] = -4.0
        weight = sum(signs.values())
        severity = "high" if weight >= _HIGH_WEIGHT else "medium" if weight >= _INCIDENT_WEIGHT else LEAD
        if upload.reported[0] in ("medium", "high"):
            severity = "high" if severity == "high" else upload.reported[0]
        elif weight < _LEAD_WEIGHT:
            return None
        if upload.reported == (severity, sent + upload.last):
            return None
        upload.reported = severity, sent + upload.last
        host, server = traffic.addresses.text(upload.host), traffic.addresses.text(upload.server)
        size = f"{sent / 1e6:,.1f} MB" if sent >= 1e5 else "data"
        span = duration(upload.last - upload.first)
        return Assessment(
            key=str(upload.serial),
            severity=severity,
            score=min(max(0.5 + (weight - _LEAD_WEIGHT) / 10, 0.5), 0.99),
            title=f"{host} uploaded {size} to {upload.name or server}",
            evidence=f"In {count(len(upload.sizes), 'connection')} over {span}: {reasons(signs)}.",
            sources=[host],
            targets=[server],
            first_seen=upload.first,
            last_seen=upload.last,
            flow_keys=list(upload.sizes),
            domains=[upload.name] if upload.name else [],
            technique=upload.technique,
            parts=signs,
        )

    def _signs(self, upload: _Upload, sent: float) -> dict[str, float]:
        signs = dict(upload.signs)
        if weight := next((weight for times, weight in _VOLUMES if sent >= times * self._least), 0):
            signs[f"sends {sent / 1e6:,.1f} MB and receives little"] = weight
        # People send documents and photos of some megabytes to places that are new to them.
        if upload.usual is not None and sent >= 10 * max(upload.usual, 10 * self._least) and not upload.inside:
            signs["is over ten times the host's largest earlier upload"] = 1.5
        if 10 * upload.before >= sent > self._least:
            signs["the host has uploaded as much there before"] = -2.0
        if upload.inside:
            signs["stays inside"] = -0.5
        if upload.name and is_dynamic(upload.name):
            signs["uses dynamic DNS"] = 1.5
        if (upload.name and is_popular(upload.name)) or at_vendor(np.array([upload.server], np.uint64))[0]:
            signs["goes to a popular service"] = -2.0
        return signs


def _outbound(events: Events, *commands: str) -> Events:
    if not len(events):
        return events
    return events.where(events.have("operation", *commands) & events.from_home & ~events.to_home)


DETECTOR = Detector(
    "exfiltration",
    IncidentPolicy(
        "exfiltration",
        BOT,
        "T1041",
        pause=2 * _PAUSE,
        next_step="Ask the host's owner whether the upload was theirs, and find which files were read just before it.",
    ),
    Exfiltration,
    UploadScorer,
    needs=(inputs.every_packet, inputs.sizes, inputs.replies),
)
