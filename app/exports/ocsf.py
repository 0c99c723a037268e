"""The Open Cybersecurity Schema Framework's Detection Finding."""

from typing import Any

from app.exports.json_lines import line, milliseconds
from app.exports.records import PRODUCT, VERSION, ExportedFlow, ExportedIncident, Notice
from ml.detection.contract import PATHWAY
from ml.detection.techniques import Technique

DETECTION_FINDING, UNKNOWN, OTHER = 2004, 0, 99
HOSTNAME = 1
ACTIVITIES = {"create": 1, "update": 2, "close": 3}
SEVERITIES = {"low": 2, "medium": 3, "high": 4}
STATUSES = {"open": 1, "held": 1, "lead": 1, "escalated": 2, "suppressed": 3, "closed": 4, "superseded": 5}
VERDICTS = {"undecided": 0, "false positive": 1, "true positive": 2, "expected": 5, "duplicate": 10}
BEHAVIOURAL, MACHINE_LEARNING = 2, 4
_METADATA = {"version": "1.8.0", "product": {"name": PRODUCT, "vendor_name": PRODUCT, "version": VERSION}}


def finding(found: ExportedIncident) -> str:
    activity, learned = ACTIVITIES[found.activity], found.pathway != PATHWAY
    return line(
        {
            "category_uid": 2,
            "class_uid": DETECTION_FINDING,
            "activity_id": activity,
            "type_uid": DETECTION_FINDING * 100 + activity,
            "time": milliseconds(found.time),
            "start_time": milliseconds(found.first_seen),
            "end_time": milliseconds(found.last_seen),
            "severity_id": SEVERITIES[found.severity],
            "status_id": STATUSES[found.state],
            "verdict_id": VERDICTS.get(found.verdict or ""),
            "is_alert": found.is_first,
            "confidence_score": round(100 * found.score),
            "message": found.title,
            "comment": found.note,
            "metadata": _METADATA | {"profiles": ["incident", "osint" if found.indicators else None]},
            "finding_info": {
                "uid": str(found.id),
                "title": found.title,
                "desc": found.reason,
                "types": [found.family],
                "created_time": milliseconds(found.raised),
                "first_seen_time": milliseconds(found.first_seen),
                "last_seen_time": milliseconds(found.last_seen),
                "analytic": {
                    "uid": str(found.rule_id),
                    "name": (learned and found.model) or found.family,
                    "type_id": MACHINE_LEARNING if learned else BEHAVIOURAL,
                },
                "attacks": [found.hint and _attack(found.hint)],
            },
            "evidences": [_evidence(found.flow)],
            "observables": [
                {"name": "unmapped.flowglass.domains", "type_id": HOSTNAME, "value": name} for name in found.domains
            ],
            "osint": [{"type_id": UNKNOWN, "value": entry} for entry in found.indicators],
            "remediation": {"desc": found.next_step},
            "unmapped": {"flowglass": found.particulars()},
        }
    )


def notice(told: Notice) -> str:
    """A base event, since it is no finding."""
    return line(
        {
            "category_uid": 0,
            "class_uid": 0,
            "activity_id": OTHER,
            "activity_name": "Notice",
            "type_uid": OTHER,
            "time": milliseconds(told.time),
            "severity_id": SEVERITIES["medium"],
            "message": told.title,
            "status_detail": told.text,
            "metadata": _METADATA | {"uid": told.key},
            "unmapped": {"flowglass": {"activity": "notice"}},
        }
    )


def _attack(hint: Technique) -> dict[str, Any]:
    named = {"uid": hint.technique, "name": hint.name}
    parent, dot, _ = hint.technique.partition(".")
    techniques = {"technique": {"uid": parent}, "sub_technique": named} if dot else {"technique": named}
    return {"tactic": {"uid": hint.tactic, "name": hint.tactic_name}, **techniques}


def _evidence(flow: ExportedFlow) -> dict[str, Any]:
    """An endpoint must have an address, so a port alone makes none."""
    connection = {"protocol_num": flow.ip_protocol, "community_uid": flow.community_id}
    return {
        "src_endpoint": flow.src_ip and {"ip": flow.src_ip, "port": flow.src_port},
        "dst_endpoint": flow.dst_ip and {"ip": flow.dst_ip, "port": flow.dst_port, "domain": flow.name},
        "connection_info": None if flow.ip_protocol is None else {"direction_id": 0, **connection},
    }
