import numpy as np
import pyarrow as pa
import pytest

from ml.detection.behaviours.beaconing import contacts
from tests.behaviours.ordinary import busy_site
from tests.behaviours.simulated.command_and_control import IMPLANTS, QUIET, TWINS, calls
from tests.behaviours.simulated.malware import FAMILIES, HOST, INSIDE, SERVER, UNSEEN, recording
from tests.behaviours.traffic import changed, flows, hosts, scored_as_file, scored_live, together

DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])
OWN, THREE_DAYS = hosts("10.7.0", np.arange(60)), 3 * 86_400


@DRIVERS
@pytest.mark.parametrize("name", IMPLANTS)
def test_an_implant_is_one_incident_with_its_hosts_and_signs(run, name):
    table, said = IMPLANTS[name](np.random.default_rng(1), OWN, 0)
    (incident,) = run(table, said).incidents
    assert (incident.family, incident.flows) == ("beaconing", len(table))
    assert (incident.sources, incident.targets) == ([table["src_ip"][0].as_py()], [table["dst_ip"][0].as_py()])
    assert incident.severity != "low"
    assert all(sign in incident.evidence for sign, weight in incident.parts.items() if weight > 0)


@DRIVERS
@pytest.mark.parametrize("name", TWINS)
def test_ordinary_software_on_a_schedule_is_no_incident(run, name):
    assert run(*TWINS[name](np.random.default_rng(1), OWN, 86_400)).incidents == []


@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in UNSEEN])
def test_a_short_recording_of_malware_is_one_incident(family):
    (incident,) = scored_as_file(*recording(family)).incidents
    assert (incident.sources, incident.severity != "low") == ([HOST], True)
    assert incident.targets in ([SERVER], [INSIDE])
    if incident.family == "beaconing":
        assert (" called " in incident.title) == incident.evidence.startswith("In 1 connection ")


@DRIVERS
def test_hosts_that_call_one_destination_share_an_incident(run):
    table = calls(np.random.default_rng(1), OWN[:3], 7200, 120, 0.2)
    (incident,) = run(table).incidents
    assert (sorted(incident.sources), incident.flows) == (sorted(OWN[:3]), len(table))
    assert incident.title == f"3 hosts keep calling {SERVER} port 443"


def test_quiet_beacons_are_found_in_three_days_of_flows_alone():
    rng, parts, infected = np.random.default_rng(2), [busy_site(seconds=THREE_DAYS, volume=20_000)], {}
    for place, (name, make) in enumerate(QUIET.items()):
        table = make(rng, OWN[6 * place :], THREE_DAYS)
        servers = [server.replace("198.51.100", f"198.51.{place}") for server in table["dst_ip"].to_pylist()]
        parts.append(changed(table, dst_ip=servers))
        infected |= dict.fromkeys(table["src_ip"].to_pylist(), name)
    incidents = scored_as_file(together(*parts)).incidents
    assert sorted(infected.get(each.sources[0], each.title) for each in incidents) == sorted(QUIET)
    assert {source for each in incidents for source in each.sources} == set(infected)


def test_a_flood_of_one_off_contacts_does_not_push_out_a_slow_beacon(monkeypatch):
    monkeypatch.setattr(contacts, "CAPACITY", 2000)
    rng = np.random.default_rng(3)
    others = flows(rng.uniform(0, 36_000, 30_000), OWN[1], hosts("81", np.arange(30_000)), 443)
    (incident,) = scored_live(pa.concat_tables([others, calls(rng, OWN[:1], 36_000, 900)])).incidents
    assert (incident.sources, incident.flows) == ([OWN[0]], 40)
