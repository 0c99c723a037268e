"""The Elastic Common Schema."""

from typing import Any

from app.exports.json_lines import line
from app.exports.records import PRODUCT, VERSION, ExportedIncident, Notice
from ml.detection.techniques import Technique

SEVERITIES = {"low": 21, "medium": 47, "high": 73}
"""The numbers that Elastic Security gives its own alerts."""
_SENDER = {
    "ecs": {"version": "8.17.0"},
    "observer": {"type": "ids", "vendor": PRODUCT, "product": PRODUCT, "version": VERSION},
}


def finding(found: ExportedIncident) -> str:
    flow, first, last = found.flow, found.first_seen, found.last_seen
    transport = flow.protocol_name if flow.ip_protocol is not None else None
    return line(
        {
            "@timestamp": found.time,
            **_SENDER,
            "message": found.title,
            "event": {
                # Elastic's rule for external alerts raises one for every document of the kind "alert".
                "kind": "alert" if found.is_first else "event",
                "category": ["intrusion_detection", "network"],
                "type": ["info"],
                "action": found.activity,
                "id": str(found.id),
                "module": "flowglass",
                "dataset": "flowglass.incident",
                "severity": SEVERITIES[found.severity],
                "risk_score": round(100 * found.score, 2),
                "reason": found.reason,
                "created": found.raised,
                "start": first,
                "end": last,
                "duration": round((last - first).total_seconds() * 1e6) * 1000 if first and last else None,
            },
            "rule": {"id": str(found.rule_id), "name": found.family, "ruleset": found.model},
            "source": {"ip": flow.src_ip, "port": flow.src_port, "packets": flow.src_packets, "bytes": flow.src_bytes},
            "destination": {
                "ip": flow.dst_ip,
                "domain": flow.name,
                "port": flow.dst_port,
                "packets": flow.dst_packets,
                "bytes": flow.dst_bytes,
            },
            "network": {
                "transport": transport and transport.lower().replace("icmpv6", "ipv6-icmp"),
                "iana_number": transport and str(flow.ip_protocol),
                "protocol": flow.service,
                "community_id": flow.community_id,
            },
            "related": {"ip": [flow.src_ip, flow.dst_ip], "hosts": found.domains},
            "threat": {
                **(_threat(found.hint) if found.hint else {}),
                "enrichments": [{"indicator": {"name": entry}} for entry in found.indicators],
            },
            "flowglass": found.particulars(),
        }
    )


def notice(told: Notice) -> str:
    event = {"kind": "event", "module": "flowglass", "dataset": "flowglass.notice", "id": told.key, "reason": told.text}
    about = {"activity": "notice"}
    return line({"@timestamp": told.time, **_SENDER, "message": told.title, "event": event, "flowglass": about})


def _threat(hint: Technique) -> dict[str, Any]:
    technique: dict[str, Any] = {"id": [hint.technique], "name": [hint.name]}
    if "." in hint.technique:
        technique = {"id": [hint.technique.partition(".")[0]], "subtechnique": technique}
    tactic = {"id": [hint.tactic], "name": [hint.tactic_name]}
    return {"framework": "MITRE ATT&CK", "tactic": tactic, "technique": technique}
