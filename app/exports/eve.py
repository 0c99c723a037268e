"""Suricata's EVE JSON."""

from datetime import UTC, datetime

from app.exports.json_lines import line
from app.exports.records import PRODUCT, ExportedIncident, Notice

SEVERITIES = {"high": 1, "medium": 2, "low": 3}
_NAME_FIELDS = {"tls": "sni", "quic": "sni", "http": "hostname"}


def finding(found: ExportedIncident) -> str:
    flow, hint = found.flow, found.hint
    return line(
        {
            "timestamp": _time(found.time),
            "flow_id": found.id,
            # Tools such as EveBox would count each change to an incident as another alert.
            "event_type": "alert" if found.is_first else "flowglass",
            "src_ip": flow.src_ip,
            "src_port": flow.src_port,
            "dest_ip": flow.dst_ip,
            "dest_port": flow.dst_port,
            "proto": "IPv6-ICMP" if flow.protocol_name == "ICMPv6" else flow.protocol_name,
            "community_id": flow.community_id,
            "app_proto": flow.service,
            **({flow.service: {_NAME_FIELDS[flow.service]: flow.name}} if flow.service in _NAME_FIELDS else {}),
            "alert": {
                "action": "allowed",
                "gid": 1,
                "signature_id": found.rule_id,
                "rev": 1,
                "signature": f"{PRODUCT.upper()} {found.family}",
                "category": hint.tactic_name if hint else "Potentially Bad Traffic",
                "severity": SEVERITIES[found.severity],
                "metadata": {
                    "mitre_tactic_id": hint and [hint.tactic],
                    "mitre_technique_id": hint and [hint.technique],
                    "domain": found.domains,
                    "indicator": found.indicators,
                },
            },
            "flow": {
                "pkts_toserver": flow.src_packets,
                "pkts_toclient": flow.dst_packets,
                "bytes_toserver": flow.src_bytes,
                "bytes_toclient": flow.dst_bytes,
                "start": found.first_seen and _time(found.first_seen),
                "end": found.last_seen and _time(found.last_seen),
            },
            "flowglass": {
                "title": found.title,
                "reason": found.reason,
                "last_seen": found.last_seen and _time(found.last_seen),
                **found.particulars(),
            },
        }
    )


def notice(told: Notice) -> str:
    about = {"activity": "notice", "key": told.key, "title": told.title, "reason": told.text}
    return line({"timestamp": _time(told.time), "event_type": "flowglass", "flowglass": about})


def _time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "+0000")
