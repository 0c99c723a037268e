import numpy as np
import pyarrow.compute as pc
import pytest

from ml.detection.registry import DETECTORS
from ml.detection.settings import BehaviourSettings
from tests.behaviours.attacks import ATTACKER, ATTACKS, INSIDER, VICTIM
from tests.behaviours.ordinary import PING, busy_site, oddities, pages, popular
from tests.behaviours.traffic import (
    REFUSED,
    T0,
    changed,
    flows,
    hosts,
    one_sided,
    one_way_records,
    score,
    together,
    whole_seconds,
    without_flags,
)

STYLES = [(family, style) for family, styles in ATTACKS.items() for style in styles]
SOURCES = [one_sided, without_flags, whole_seconds, one_way_records]
# What tells these apart from an attack, or an attack from these, is exactly what the source lacks.
UNDECIDABLE = {
    ("forged, padded", without_flags),
    ("MySQL", one_sided),
    ("MySQL", one_way_records),
    ("a monitor pings a rack", one_sided),
    ("a monitor pings a rack", one_way_records),
    ("heartbeats on old connections", without_flags),
    ("connections close as the capture begins", without_flags),
}
ODDITIES = oddities(np.random.default_rng(0))


def attack(family, style=None, seed=0):
    return ATTACKS[family][style or next(iter(ATTACKS[family]))](np.random.default_rng(seed))


def families(table, **options):
    return [incident.family for incident in score(table, **options)[1]]


@pytest.mark.parametrize(("family", "style"), STYLES)
def test_an_attack_is_one_incident_with_every_flow_marked(family, style):
    for seed in range(3):
        table = attack(family, style, seed)
        scored, (incident,) = score(table)
        assert (incident.family, incident.pathway, incident.flows) == (family, "behaviour", len(table))
        assert set(scored["family"].to_pylist()) == {family}
        assert 0.5 <= pc.min(scored["score"]).as_py() <= pc.max(scored["score"]).as_py() <= 1
        assert incident.sources[0] in table["src_ip"].to_pylist()
        assert incident.targets[0] in table["dst_ip"].to_pylist()


@pytest.mark.parametrize(("family", "style"), STYLES)
def test_an_attack_is_found_in_poorer_sources(family, style):
    for source in SOURCES:
        if (style, source) not in UNDECIDABLE:
            assert families(source(attack(family, style, seed=7))) == [family], source.__name__


@pytest.mark.parametrize("name", ODDITIES)
def test_harmless_oddities_give_no_incident(name):
    assert families(ODDITIES[name]) == []
    for source in SOURCES:
        if (name, source) not in UNDECIDABLE:
            assert families(source(ODDITIES[name])) == [], source.__name__


def test_a_busy_site_gives_no_incident_all_day():
    day = busy_site()
    assert len(day) > 700_000
    assert families(day) == []
    assert families(one_sided(day)) == []


def test_attacks_stand_out_from_a_busy_site_without_taking_bystanders():
    parts = [busy_site(seed=1, seconds=14_400, volume=30_000)]
    for place, family in enumerate(ATTACKS):
        table = attack(family, seed=3)
        delay = 0 if family == "beaconing" else (place + 1) * 1500 * 10**6
        parts.append(changed(table, label=family, time=table["time"].cast("int64").to_numpy() + delay))
    scored, incidents = score(together(*parts))
    assert sorted(incident.family for incident in incidents) == sorted(ATTACKS)
    assert scored["family"].equals(scored["label"])


def test_a_distributed_flood_is_told_from_the_visitors_beside_it():
    rng = np.random.default_rng(0)
    visitors = flows(rng.uniform(0, 700, 7000), popular(rng, "81", 7000), VICTIM, 80, **pages(rng, 7000))
    bots = hosts("203.0.113", rng.integers(0, 100, 9000))
    flood = flows(rng.uniform(600, 660, 9000), bots, VICTIM, 80, dst_bytes=70_123, label="HTTP flood")
    scored, (incident,) = score(together(visitors, flood))
    assert incident.family == "HTTP flood"
    assert np.mean(pc.equal(scored["family"], scored["label"]).to_numpy()) > 0.99


def test_evidence_gives_counts_in_words():
    table = flows(np.linspace(0, 23, 1000), ATTACKER, VICTIM, np.arange(1000) + 1, **REFUSED)
    (incident,) = score(table)[1]
    assert incident.title == f"{ATTACKER} scanned {VICTIM}"
    assert incident.evidence == "1,000 ports tried in 23 s, 100% refused."
    assert incident.first_seen.timestamp() == pytest.approx(T0)


def test_a_scan_from_inside_is_more_severe():
    table = attack("port scan")
    assert [score(changed(table, src_ip=source))[1][0].severity for source in (ATTACKER, INSIDER)] == ["low", "medium"]


@pytest.mark.parametrize(
    "behaviour", [one for one in DETECTORS if one.policy.family in ATTACKS], ids=lambda one: one.id
)
def test_a_behaviour_can_be_turned_off(behaviour):
    settings = BehaviourSettings(**{behaviour.id: {"enabled": False}})
    assert behaviour.policy.family not in families(attack(behaviour.policy.family), behaviours=settings)


def test_thresholds_can_be_tuned():
    table = flows(np.arange(8), ATTACKER, VICTIM, np.arange(8) + 20, **REFUSED)
    assert families(table) == []
    assert families(table, behaviours=BehaviourSettings(port_scan={"ports": 6})) == ["port scan"]


@pytest.mark.parametrize("bound", ["minimum", "maximum"])
def test_every_setting_is_described_and_works_at_its_bounds(bound):
    schema, values = BehaviourSettings.model_json_schema(), {}
    for behaviour in DETECTORS:
        fields = schema["$defs"][schema["properties"][behaviour.id]["$ref"].split("/")[-1]]["properties"]
        assert all(field["title"] and field["description"] for field in fields.values())
        values[behaviour.id] = {name: field[bound] for name, field in fields.items() if bound in field}
    table = together(*(attack(family) for family in ATTACKS))
    assert len(score(table, behaviours=BehaviourSettings(**values))[0]) == len(table)


def test_a_beacon_goes_outside_to_an_address_that_few_use():
    def calls(sources, target):
        return together(*(flows(np.arange(60) * 60.0 + n, source, target, 443) for n, source in enumerate(sources)))

    assert families(calls([INSIDER], "23.1.1.1")) == ["beaconing"]
    assert families(calls(hosts("10.1.0", range(10)), "23.1.1.1")) == []
    assert families(calls([INSIDER], "10.9.9.9")) == []
    home = BehaviourSettings(home_networks=["10.0.0.0/8", "23.0.0.0/8"])
    assert families(calls([INSIDER], "23.1.1.1"), behaviours=home) == []


def test_a_sweep_in_sequence_is_found_where_half_the_hosts_answer():
    answered = np.random.default_rng(0).integers(0, 2, 254)
    table = flows(
        np.arange(254) / 50,
        INSIDER,
        hosts("10.3.0", np.arange(254)),
        0,
        **PING | {"dst_packets": answered, "dst_bytes": 56 * answered},
    )
    assert families(table) == ["host sweep"]


def test_times_in_whole_minutes_still_show_scans_and_floods():
    for family in ("port scan", "host sweep", "SYN flood"):
        table = attack(family)
        assert families(changed(table, time=pc.floor_temporal(table["time"], unit="minute"))) == [family]
