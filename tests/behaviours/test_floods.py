import numpy as np
import pytest

from ml.flows.coverage import Coverage
from ml.flows.table import ACK, SYN
from ml.pipeline.files import Scoring
from tests.behaviours.simulated.floods import ATTACKER, OUTSIDE_VICTIM, VICTIM, answers, floods, sent, strangers, twins
from tests.behaviours.test_live import Replay
from tests.behaviours.traffic import UNANSWERED, changed, flows, one_sided, score, scored_live, together

BRIEF, LONGER = (floods(np.random.default_rng(0), seconds) for seconds in (0.1, 3))
TWINS = twins(np.random.default_rng(0), 10)


def titles(incidents):
    return [incident.title for incident in incidents]


def sampled(table):
    return table.cast(Coverage(sampling=1000, starts=False).stamped(table.schema))


@pytest.mark.parametrize("name", BRIEF)
def test_a_flood_is_one_incident_against_its_victim(name):
    for kind, table in (BRIEF[name], LONGER[name]):
        (incident,) = score(table)[1]
        (victim,) = incident.targets
        assert victim in (VICTIM, OUTSIDE_VICTIM)
        assert (incident.title, incident.flows) == (f"{kind} against {victim}", len(table))
    assert titles(scored_live(table, steps=5).incidents) == [incident.title]


@pytest.mark.parametrize("name", TWINS)
def test_heavy_or_one_way_traffic_is_no_flood_from_either_side(name):
    table = TWINS[name]
    for seen in (table, one_sided(table), changed(table, src_packets=0, src_bytes=0, src_flags=0)):
        assert "packet flood" not in [incident.family for incident in score(seen)[1]]


def test_several_vectors_are_one_incident_and_a_later_flood_is_another():
    first = together(*(LONGER[name][1] for name in ("DNS", "SYN-ACKs", "forged pings")))
    later = sent([7200], ATTACKER, VICTIM, 80, 9000, 100, duration=3.0)
    incidents = sorted(score(together(first, later))[1], key=lambda incident: incident.first_seen)
    assert [incident.flows for incident in incidents] == [len(first), 1]
    assert incidents[1].evidence == (
        f"{VICTIM} got 9,000 packets with 900,000 bytes of data from {ATTACKER} in 3 s, mostly unanswered UDP packets."
    )


def test_live_a_flood_alerts_while_open_and_counts_each_packet_once():
    table = answers(np.arange(900) / 300, strangers(np.random.default_rng(0), 900), VICTIM, 123, 2, 440)
    (reports,) = Replay(changed(table, duration=10.0)).reports.values()
    assert reports[0][0] <= 5
    assert reports[-1][1].flows == 900
    assert "1,800 packets" in reports[-1][1].evidence


def test_floods_are_found_in_sampled_flows_and_a_busy_server_is_not():
    rng = np.random.default_rng(0)
    at, crowd = rng.uniform(0, 20, 600), strangers(rng, 600)
    syns = flows(at, crowd, VICTIM, 443, **UNANSWERED | {"src_packets": 1000})
    assert titles(score(sampled(syns))[1]) == [f"SYN flood against {VICTIM} port 443"]
    amplified = answers(at, crowd, VICTIM, 53, 1000, 1400)
    assert titles(score(sampled(amplified))[1]) == [f"DNS amplification against {VICTIM}"]
    assert score(sampled(changed(syns, src_flags=rng.choice([SYN, ACK], 600, p=[0.2, 0.8]))))[1] == []
    assert score(sampled(sent(at, crowd, VICTIM, 443, 1000, 1200)))[1] == []


@pytest.mark.parametrize(
    ("name", "kind"), [("dns-amplification.pcap", "DNS amplification"), ("synack-reflection.pcap", "TCP reflection")]
)
def test_a_real_reflection_names_its_victim(reference, name, kind):
    scoring = Scoring([reference / "field" / "flood" / name], slim=True)
    list(scoring)
    assert titles(scoring.incidents) == [f"{kind} against 10.10.10.10"]
