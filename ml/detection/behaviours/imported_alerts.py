"""Suricata's alerts and Zeek's notices, grouped so that hundreds make a few incidents."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ml.detection.contract import LEAD, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import DAY, Activities, event_rows, listed, one_or_count, tally
from ml.detection.incident_wording import count
from ml.detection.policy import IncidentPolicy
from ml.detection.techniques import TECHNIQUES
from ml.detection.traffic_batch import Traffic
from ml.flows.labels import OTHER

_MALWARE, _SCAN, _LISTED, _NOTE = "malware", "scanning", "traffic of listed addresses", "minor alerts"
_HARMLESS = r"\| (not suspicious|unknown traffic|generic protocol|misc activity|.*(privacy|policy) violation)"
_EXPLOITS = r"EXPLOIT|WEB_S|CVE|Injection|Heartbleed|privilege gain|application attack|executable code"
# The first match of "signature | category" counts. Rule sets name their part first, and Zeek names its module.
_SUBJECTS = [
    (re.compile(pattern, re.IGNORECASE), subject, technique)
    for pattern, subject, technique in (
        (r"^(CaptureLoss|PacketFilter)::", None, None),
        (r"^(ET|ETPRO|GPL) (INFO|POLICY|HUNTING|ICMP_INFO|GAMES|CHAT|P2P|JA3|DYN_DNS|FILE_SHARING)\b", _NOTE, None),
        (r"^SURICATA |^(SSL|Weird|Software|ProtocolDetector|Traceroute|Conn|DNS|DPD|Spicy)::", _NOTE, None),
        # Flowglass judges these from the same logs, and one attack is one incident.
        (r"^Scan::|::(Password_Guessing|Bruteforcing|Interesting_Hostname|Watched_Country)", _NOTE, None),
        (r"^\w+ COINMINER|mining activity", "mining", "T1496"),
        (r"^\w+ (MALWARE|TROJAN|CNC|MOBILE_MALWARE)\b|trojan was|command and control|::Match", _MALWARE, "T1071"),
        (_HARMLESS, _NOTE, None),
        (r"^ET (CINS|DROP|COMPROMISED|TOR|3CORESec)\b|^Intel::", _LISTED, "T1071"),
        (r"^\w+ SCAN\b|network scan", _SCAN, "T1046"),
        (_EXPLOITS, "exploits", "T1210"),
    )
]
_FROM_OUTSIDE = {"T1046": "T1595", "T1210": "T1190"}
_SUCCEEDED = re.compile(r"\bsuccessful|ATTACK_RESPONSE", re.IGNORECASE)


class ImportedAlerts(DetectorSettings, title="Suricata and Zeek alerts"):
    """Another tool's alerts, grouped by subject and host. Informational, policy and protocol alerts are leads."""


@lru_cache(maxsize=4096)
def _subject(signature: str, category: str) -> tuple[str | None, str | None]:
    found = (each[1:] for each in _SUBJECTS if each[0].search(f"{signature} | {category}"))
    return next(found, (category.lower() or signature, None))


class AlertReader:
    def __init__(self, detector: Detector, _: ImportedAlerts) -> None:
        self._detector, self._activities = detector, Activities(detector.policy.pause)

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if not len(alerts := traffic.events.of("alert")):
            return
        is_home = lru_cache(maxsize=None)(traffic.addresses.is_home)
        rows = event_rows(alerts, "operation", "detail", "status", "client_software", "interface", "name")
        for time, key, client, server, signature, category, status, tool, given, name in rows:
            subject, technique = _subject(signature or "", category or "")
            if subject is None:
                continue
            inbound = is_home(server) and not is_home(client)
            compromise = subject == _MALWARE or _SUCCEEDED.search(f"{signature} {category}")
            severity, host = status if status in ("high", "medium") else LEAD, server if inbound else client
            if subject == _NOTE:
                severity = LEAD
            elif inbound and not compromise:
                # The internet tries every address all day, so all of that is one incident for each subject.
                severity, host = LEAD if severity == LEAD else "low", ""
                technique = "T1595" if subject == _LISTED else _FROM_OUTSIDE.get(technique or "", "T1595")
            elif subject in (_SCAN, _LISTED) and severity != LEAD:
                severity = "low" if subject == _SCAN else "medium"
            activity = self._activities.at((subject, "" if inbound and severity == LEAD else host), time)
            activity.add(time, client, server, severity, [key])
            tally(activity.details, (signature or "unnamed", tool, given if given in TECHNIQUES else technique))
            if name:
                tally(activity.domains, name)
        for activity, (subject, _) in self._activities.take_changed(traffic.now):
            ranked = [each for each, _ in activity.details.most_common()]
            signatures, (_, tool, technique) = list(dict.fromkeys(each[0] for each in ranked)), ranked[0]
            hosts = f"{one_or_count(activity.sources, 'source')} to {one_or_count(activity.targets, 'host')}"
            title = f"{tool or 'A sensor'} reported {signatures[0] if len(signatures) == 1 else subject} from {hosts}"
            evidence = f"{count(activity.details.total(), 'alert')} in {activity.span}: {listed(signatures)}."
            yield self._detector.assessed(activity.assessment(title, evidence, technique))


DETECTOR = Detector(
    "imported_alerts",
    IncidentPolicy(
        "imported alert",
        OTHER,
        "T1071",
        pause=DAY,
        next_step="Read the rule behind the commonest signature, and check in the flows whether the target answered.",
    ),
    ImportedAlerts,
    AlertReader,
)
