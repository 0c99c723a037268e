"""A case's indicators as a STIX 2.1 bundle."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from app.cases.queue import IN_CASE, CaseSummary
from app.cases.story import CONTROL
from app.store.database import db, now
from app.store.networks import address_of
from app.store.tables import Case, CaseMember, Incident
from app.triage.direction import is_home, technique_of
from ml.detection.techniques import Technique

MEDIA_TYPE = "application/stix+json"
_DISMISSED = ("false positive", "expected", "duplicate")
_MINING, _TUNNEL, _GENERATED = "T1496", "T1071.004", "T1568.002"


def indicators_of(case: CaseSummary) -> dict[tuple[str, str], Incident]:
    """Each STIX type and value, with the first incident that shows it. Leads and dismissed incidents give none."""
    standing = (Incident.state != "suppressed") & sa.func.coalesce(Incident.verdict, "").not_in(_DISMISSED)
    sure = ~Incident.lead | (Incident.verdict == "true positive")
    query = sa.select(Incident).join(CaseMember).where(CaseMember.case_id == case.id, IN_CASE, standing, sure)
    query = query.options(sa.orm.selectinload(Incident.hosts)).order_by(Incident.first_seen, Incident.id)
    found: dict[tuple[str, str], Incident] = {}
    for incident in db.session.scalars(query):
        for observed in _attackers(incident):
            found.setdefault(observed, incident)
    return found


def bundle(case: CaseSummary) -> dict[str, Any]:
    """An object keeps its id from one export to the next, so that a receiver updates it."""
    created, modified = _time(db.session.get_one(Case, case.id).created), _time(now())

    def made(kind: str, key: str, **properties: Any) -> dict[str, Any]:
        # STIX keeps version 5 for observables, so the name's hash is marked as version 4.
        hashed = uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_URL, f"{created} {case.id} {key}").bytes, version=4)
        times = {"created": created, "modified": modified}
        return {"type": kind, "spec_version": "2.1", "id": f"{kind}--{hashed}", **times, **properties}

    objects = [made("identity", "Flowglass", name="Flowglass", identity_class="system")]
    for (kind, value), incident in indicators_of(case).items():
        quoted, technique = value.replace("\\", "\\\\").replace("'", "\\'"), technique_of(incident)
        indicator = made(
            "indicator",
            value,
            name=value,
            description=f"Seen in {incident.family}.",
            indicator_types=["malicious-activity" if incident.verdict == "true positive" else "anomalous-activity"],
            pattern=f"[{kind}:value = '{quoted}']",
            pattern_type="stix",
            valid_from=_time(incident.first_seen or incident.created),
        )
        objects.append(indicator | (_attack(technique) if technique else {}))
    ids = [each["id"] for each in objects]
    objects.append(made("grouping", "case", name=f"Case {case.id}", context="suspicious-activity", object_refs=ids))
    return {"type": "bundle", "id": f"bundle--{uuid.uuid4()}", "objects": objects}


def _attackers(incident: Incident) -> Iterator[tuple[str, str]]:
    """What an attacker controls. Victims, resolvers, inside hosts and a flood's forged sources are left out."""
    technique = technique_of(incident)
    key, tactic = (technique.technique, technique.tactic_name) if technique else ("", "")
    outbound = is_home(incident.top_source, incident.run_id)
    calls_out = outbound and (tactic in (CONTROL, "Exfiltration") or key == _MINING)
    side = "target" if calls_out else None if outbound or tactic == "Impact" else "source"
    for host in incident.hosts if key not in (_TUNNEL, _GENERATED) else ():
        address = address_of(host.address)
        if host.side == side and address and not address.is_multicast and not is_home(host.address, incident.run_id):
            yield f"ipv{address.version}-addr", str(address)
    if calls_out:
        names = [name for name in incident.domains if not address_of(name)]
        parents = {name for name in names if any(other.endswith(f".{name}") for other in names)}
        # A tunnel's names are its data. Otherwise the registered domain may be a host's that many others share.
        chosen = parents if key == _TUNNEL and parents else set(names) - parents
        yield from (("domain-name", name) for name in names if name in chosen)


def _attack(technique: Technique) -> dict[str, Any]:
    phase = technique.tactic_name.lower().replace(" ", "-")
    return {
        "kill_chain_phases": [{"kill_chain_name": "mitre-attack", "phase_name": phase}],
        "external_references": [{"source_name": "mitre-attack", "external_id": technique.technique}],
    }


def _time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
