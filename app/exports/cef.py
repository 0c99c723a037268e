"""ArcSight's Common Event Format."""

import re
from typing import Any

from app.exports.json_lines import milliseconds
from app.exports.records import PRODUCT, VERSION, ExportedIncident, Notice

SEVERITIES = {"low": 3, "medium": 6, "high": 8}
MOST_COUNTED = 2**31 - 1
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_IN_HEADER = str.maketrans({"\\": r"\\", "|": r"\|"})
_IN_VALUE = str.maketrans({"\\": r"\\", "=": r"\=", "\n": r"\n", "\r": r"\r"})


def finding(found: ExportedIncident) -> str:
    flow = found.flow
    extension = {
        "rt": milliseconds(found.time),
        "start": milliseconds(found.first_seen),
        "end": milliseconds(found.last_seen),
        "externalId": found.id,
        "act": found.activity,
        "cat": found.family,
        "cnt": min(found.flows, MOST_COUNTED),
        **_address(flow.src_ip, "src", "c6a2", "Source IPv6 Address"),
        "spt": flow.src_port,
        **_address(flow.dst_ip, "dst", "c6a3", "Destination IPv6 Address"),
        "dpt": flow.dst_port,
        "dhost": flow.name,
        "proto": flow.protocol_name,
        "app": flow.service,
        **_labelled("cs1", "Community ID", flow.community_id),
        **_labelled("cs2", "ATT&CK Technique", found.hint and found.hint.technique),
        **_labelled("cs3", "Model", found.model),
        **_labelled("cs4", "State", found.state),
        **_labelled("cs5", "Verdict", found.verdict),
        **_labelled("cs6", "Note", found.note),
        **_labelled("flexString1", "Origin", found.origin),
        **_labelled("flexString2", "Owner", found.owner),
        **_labelled("cfp1", "Score", found.score),
        **_labelled("cn1", "Case", found.case),
        # All six of CEF's custom strings are in use, so these are extensions under the vendor's name.
        "FlowglassDomains": " ".join(found.domains) or None,
        "FlowglassIndicators": " ".join(found.indicators) or None,
        "msg": found.reason,
    }
    return _line(str(found.rule_id), found.title, SEVERITIES[found.severity], extension)


def notice(told: Notice) -> str:
    extension = {"rt": milliseconds(told.time), "act": "notice", "msg": told.text}
    return _line("notice", told.title, SEVERITIES["medium"], extension)


def _line(event_class: str, name: str, severity: int, extension: dict[str, Any]) -> str:
    header = "|".join(field.translate(_IN_HEADER) for field in (PRODUCT, PRODUCT, VERSION, event_class, name))
    # rsyslog's CEF parser (liblognorm 2.0.6) drops the first key's first letter, so that key is one that nobody needs.
    extension = {"dtz": "UTC"} | extension
    pairs = (f"{key}={str(value).translate(_IN_VALUE)}" for key, value in extension.items() if value is not None)
    return _UNPRINTABLE.sub(" ", f"CEF:0|{header}|{severity}|{' '.join(pairs)}")


def _address(address: str | None, key: str, ipv6_key: str, label: str) -> dict[str, Any]:
    return _labelled(ipv6_key, label, address) if address and ":" in address else {key: address}


def _labelled(key: str, label: str, value: Any) -> dict[str, Any]:
    return {} if value is None else {f"{key}Label": label, key: value}
