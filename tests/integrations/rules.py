"""Each format's rules, as a check that also parses one record."""

import json
import re
from datetime import datetime
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address

import jsonschema_rs
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

_CEF_HEADER = re.compile(r"CEF:0\|" + r"((?:[^|\\\r\n]|\\[|\\])*)\|" * 6 + "(.*)")
_CEF_PAIR = re.compile(r"(\w+)=((?:[^=\\\r\n]|\\[=\\nr])*?)(?: (?=\w+=)|$)")
_CEF_TYPES = {"src": IPv4Address, "dst": IPv4Address, "c6a2": IPv6Address, "c6a3": IPv6Address, "cfp1": float}
_CEF_TYPES |= dict.fromkeys(("rt", "start", "end", "cnt", "cn1", "spt", "dpt"), int)
_CEF_LENGTHS = {"dtz": 255, "externalId": 40, "act": 63, "proto": 31, "cat": 1023, "msg": 1023, "flexString1": 1023}
_CEF_LENGTHS |= {"flexString2": 1023, "dhost": 1023, "app": 31, "FlowglassDomains": 4000, "FlowglassIndicators": 4000}
_CEF_LENGTHS |= {f"cs{number}": 4000 for number in range(1, 7)}


def cef(line):
    *header, extension = _CEF_HEADER.fullmatch(line).groups()
    vendor, product, version, event_class, name, severity = (re.sub(r"\\(.)", r"\1", field) for field in header)
    assert max(len(vendor), len(product)) <= 63 and len(version) <= 31 and len(name) <= 512
    assert 0 <= int(severity) <= 10 and not re.search(r"[\x00-\x1f\x7f-\x9f\u2028]", line)
    pairs = {}
    while extension:
        found = _CEF_PAIR.match(extension)
        assert found[1] not in pairs
        pairs[found[1]] = re.sub(r"\\(.)", lambda escape: {"n": "\n", "r": "\r"}.get(escape[1], escape[1]), found[2])
        extension = extension[found.end() :]
    for key, value in pairs.items():
        if key in _CEF_TYPES:
            pairs[key] = _CEF_TYPES[key](value)
        else:
            assert len(value) <= (128 if key.endswith("Label") else _CEF_LENGTHS[key])
        assert not re.fullmatch(r"(cs|cn|cfp|c6a|flexString)\d", key) or f"{key}Label" in pairs
    return {"class": event_class, "name": name, "severity": int(severity), **pairs}


def eve(line):
    event = json.loads(line)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}[+-]\d{4}", event["timestamp"])
    assert isinstance(event["event_type"], str)
    if event["event_type"] == "alert":
        alert = event["alert"]
        assert alert["action"] == "allowed" and alert["severity"] in (1, 2, 3)
        assert 1_000_000 <= alert["signature_id"] < 2_000_000
        assert {type(number) for number in (event["flow_id"], alert["gid"], alert["rev"])} == {int}
        assert alert["signature"] and alert["category"]
        assert all(isinstance(each, list) and isinstance(each[0], str) for each in alert.get("metadata", {}).values())
        assert all(ip_address(event[key]) for key in ("src_ip", "dest_ip") if key in event)
        assert all(0 <= event[key] <= 65535 for key in ("src_port", "dest_port") if key in event)
    return event


def _of(kind):
    return lambda value: type(value) is kind


def _array(pattern):
    return lambda value: type(value) is list and all(re.fullmatch(pattern, each) for each in value)


def _each(names, check):
    return dict.fromkeys(names.split(), check)


_ECS = {
    **_each("@timestamp event.created event.start event.end", lambda text: datetime.fromisoformat(text).tzinfo),
    **_each("source.ip destination.ip", ip_address),
    **_each("event.severity event.duration source.port source.packets source.bytes", _of(int)),
    **_each("destination.port destination.packets destination.bytes", _of(int)),
    **_each("ecs.version message event.action event.id event.module event.dataset event.reason", _of(str)),
    **_each("observer.type observer.vendor observer.product observer.version rule.id rule.name rule.ruleset", _of(str)),
    **_each("network.iana_number network.community_id network.protocol destination.domain threat.framework", _of(str)),
    **_each("threat.tactic.name threat.technique.name threat.technique.subtechnique.name", _array(".+")),
    "event.kind": ("alert", "event").__contains__,
    "event.category": _array("intrusion_detection|network"),
    "event.type": _array("info"),
    "event.risk_score": _of(float),
    "network.transport": lambda name: name == name.lower(),
    "related.hosts": _array(".+"),
    "threat.enrichments": lambda found: all(type(each["indicator"]["name"]) is str for each in found),
    "related.ip": lambda addresses: all(map(ip_address, addresses)),
    "threat.tactic.id": _array(r"TA\d{4}"),
    "threat.technique.id": _array(r"T\d{4}"),
    "threat.technique.subtechnique.id": _array(r"T\d{4}\.\d{3}"),
}


def flat(document, prefix=""):
    for name, value in document.items():
        yield from flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def ecs(line):
    event = dict(flat(json.loads(line)))
    assert {"@timestamp", "ecs.version"} <= event.keys()
    for name, value in event.items():
        assert name.startswith("flowglass.") or _ECS[name](value), name
    return event


@cache
def _ocsf_schema(version, class_uid, *profiles):
    published = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=version))
    schema = published.get_class_schema(published.lookup_class_name_from_uid(class_uid), profiles=list(profiles))
    # It refers only to itself, and nothing may be fetched for it.
    return jsonschema_rs.validator_for(schema, retriever=lambda uri: 1 / 0)


def ocsf(line):
    event = json.loads(line)
    _ocsf_schema(event["metadata"]["version"], event["class_uid"], *event["metadata"].get("profiles", [])).validate(
        event
    )
    assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
    return event


RULES = {"cef": cef, "eve": eve, "ecs": ecs, "ocsf": ocsf}
