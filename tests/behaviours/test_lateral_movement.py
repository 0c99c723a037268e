"""Remote execution and the theft of a domain's secrets, beside the ordinary life of a Windows domain."""

from ipaddress import ip_network

import numpy as np
import pytest

from ml.detection.behaviours.lateral_movement import DETECTOR
from ml.detection.techniques import TECHNIQUES
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.addresses import AddressCodec
from ml.flows.records import to_records
from tests.behaviours.ordinary import DAY
from tests.behaviours.simulated import lateral_movement as sim
from tests.behaviours.simulated.guessing import joined
from tests.behaviours.traffic import T0, changed, flows, hosts, scored_as_file, scored_live, together

INTRUDER, VICTIM, DESKS = "10.1.0.7", "10.1.0.8", hosts("10.1.0", np.arange(30) + 1)
DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def later(traffic):
    """With one more flow, since a live sensor judges some things only after a wait."""
    return together(traffic[0], flows([2000], "10.1.0.9", "10.1.0.10", 80)), traffic[1]


def own(incidents):
    return [each for each in incidents if each.family == "lateral movement"]


@pytest.mark.parametrize("name", sim.MOVES)
def test_a_remote_execution_is_one_incident_with_its_technique(name):
    technique, move = sim.MOVES[name]
    traffic = move([10], INTRUDER, VICTIM)
    for result in (scored_as_file(*traffic), scored_live(*later(traffic), steps=3)):
        (incident,) = result.incidents
        assert (incident.technique, incident.sources, incident.targets) == (technique, [INTRUDER], [VICTIM])
        assert incident.severity in ("medium", "high")
        assert incident.flows == len(traffic[0])
    assert technique in TECHNIQUES


@DRIVERS
def test_a_worm_is_one_incident_that_says_what_it_sent(run):
    (incident,) = run(*sim.psexec(np.arange(3) * 600, INTRUDER, DESKS[:3])).incidents
    assert incident.title == f"{INTRUDER} created a service on 3 hosts"
    assert incident.evidence == (
        "It does not usually do this, and in 20 min sent 10.1.0.1, 10.1.0.2 and 10.1.0.3 these requests: "
        "svcctl CreateServiceW and ADMIN$\\qWxTzA.exe."
    )


@DRIVERS
def test_an_ordinary_domain_raises_nothing_but_an_intruder_in_it_does(run, rng):
    life = [simulate(rng, DESKS, 3 * DAY) for simulate in (sim.logons, sim.inventory, sim.backups)]
    life.append(sim.replication(rng, [sim.CONTROLLER, sim.SECOND_CONTROLLER], 3 * DAY))
    result = run(*joined(*life, sim.MOVES["DCSync"][1]([2 * DAY], INTRUDER, sim.CONTROLLER)))
    assert [each.title for each in own(result.incidents)] == [f"{INTRUDER} copied directory secrets from 10.0.0.10"]
    assert own(result.leads) == []


@DRIVERS
def test_a_host_that_administers_many_over_days_stops_raising_incidents(run, rng):
    traffic = joined(sim.administration(rng, DESKS, 7 * DAY), sim.psexec([6 * DAY], INTRUDER, VICTIM))
    days = {each.sources[0]: (each.last_seen.timestamp() - T0) / DAY for each in own(run(*traffic).incidents)}
    assert days == {"10.0.0.17": pytest.approx(1.5, abs=0.6), INTRUDER: pytest.approx(6, abs=0.01)}


@DRIVERS
def test_bursts_of_tickets(run, rng):
    def techniques(traffic):
        return [each.technique for each in run(*later(traffic)).incidents]

    assert techniques(sim.kerberoasting(rng, INTRUDER, 60)) == ["T1558.003"]
    assert techniques(sim.kerberoasting(rng, INTRUDER, 60, 16, sim.AES)) == ["T1558.003"]
    assert techniques(sim.kerberoasting(rng, INTRUDER, 60, 6, sim.AES)) == []
    assert techniques(sim.asrep_roasting(rng, INTRUDER, 60)) == ["T1558.004"]


@DRIVERS
def test_enumeration_and_the_order_of_ports_are_leads(run):
    listing = sim.calls([0], INTRUDER, sim.CONTROLLER, "samr SamrEnumerateUsersInDomain")
    ports = flows([0, 1, 2], INTRUDER, VICTIM, [445, 135, 49_700], src_bytes=[200_000, 300, 2000])
    result = run(*later((together(listing[0], ports), listing[1])))
    assert (result.incidents, sorted(each.technique for each in own(result.leads))) == ([], ["T1021.002", "T1087.002"])


def test_winrm_shows_in_flows_alone_but_not_at_a_collector_of_logs():
    forwarded = sim.winrm(np.arange(30), DESKS, sim.COLLECTOR)[0]
    (incident,) = scored_as_file(together(forwarded, sim.winrm([5], INTRUDER, VICTIM)[0])).incidents
    assert incident.title == f"{INTRUDER} used WinRM on {VICTIM}"


def test_flows_that_come_long_after_their_events_join_the_right_session():
    table, said = joined(*(sim.files([at], INTRUDER, VICTIM, "C$", f"{at}.exe", "open") for at in (0, DAY)))
    book = AddressCodec([ip_network("10.0.0.0/8")])
    records, read = (
        to_records(changed(table, src_bytes=[90_000, 400]), 0, book),
        DETECTOR.start(DETECTOR, DETECTOR.settings()),
    )
    assert list(read(Traffic(records[:0], T0 + DAY, book, Events(said, book)))) == []
    (finding,) = read(Traffic(records, T0 + DAY, book, last=True))
    assert finding.assessment.evidence.endswith(": C$\\0.exe.")
