import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ml.flows.readers import read_flows
from ml.pipeline.files import Scoring
from tests.behaviours.traffic import one_sided, score

CAPTURES = {
    "attacks/ftp-bruteforce.pcap": ("password guessing", "192.168.56.1", "192.168.56.101"),
    "attacks/ssh-guess.pcap": ("password guessing", "192.168.56.1", "192.168.56.103"),
    "attacks/hulk-http-flood.pcap": ("HTTP flood", "192.168.20.3", "192.168.1.2"),
    "attacks/slowhttptest.pcap": ("slow connections", "192.168.1.5", "192.168.1.3"),
    "attacks/synflood-spoofed.pcap": ("SYN flood", None, "10.10.10.10"),
    "attacks/nmap-synscan.pcap": ("port scan", "172.16.0.8", "64.13.134.52"),
    "attacks/nmap-host-discovery.pcap": ("host sweep", "192.168.1.71", "192.168.1.63"),
    "parity/slowloris.pcap": ("slow connections", "10.0.2.15", "192.168.56.102"),
}


def read(*paths):
    return pa.concat_tables(read_flows(paths))


@pytest.mark.parametrize("name", CAPTURES)
def test_an_attack_capture_names_behaviour_attacker_and_victim(reference, name):
    family, attacker, victim = CAPTURES[name]
    scoring = Scoring([reference / "captures" / name], slim=True)
    scored = pa.concat_tables(scoring)
    (incident,) = scoring.incidents
    assert incident.family == family
    assert attacker is None or incident.sources == [attacker]
    assert victim in incident.targets
    assert incident.flows > 0.9 * len(scored)
    assert [other.family for other in score(one_sided(scored))[1]] == [family]


@pytest.mark.parametrize("name", ["ftp-bruteforce.pcap", "ssh-guess.pcap"])
def test_real_guessing_is_found_on_any_port(reference, name):
    table = read(reference / "captures" / "attacks" / name)
    moved = table.drop_columns("dst_port").append_column("dst_port", pa.repeat(47_011, len(table)))
    assert [incident.family for incident in score(moved)[1]] == ["password guessing"]


@pytest.mark.parametrize("name", ["alexa-app.pcapng", "desktop-mixed.pcap", "skype.pcap"])
def test_a_benign_capture_gives_no_incident(reference, name):
    table = read(reference / "captures" / "benign" / name)
    assert score(table)[1] == score(one_sided(table))[1] == []


def test_the_sweep_in_the_argus_log_is_an_incident(reference):
    incidents = score(read(reference / "logs" / "argus-scans.binetflow"))[1]
    assert ("host sweep", ["46.166.151.160"], [3389]) in [(one.family, one.sources, one.ports) for one in incidents]


def test_the_flood_and_the_beacon_in_iot23_are_incidents(reference):
    scored, incidents = score(read(reference / "logs" / "zeek-iot23-34-1.conn.log.labeled"))
    named = {(incident.family, incident.targets[0]) for incident in incidents}
    assert {("SYN flood", "123.59.209.185"), ("beaconing", "185.244.25.235")} <= named
    attacks = pc.not_equal(scored["group"], "benign").to_numpy()
    assert np.mean(scored["alert"].to_numpy()[attacks]) > 0.98


@pytest.mark.parametrize("pattern", ["unsw-nb15/ordered-*.csv", "cicids2017/corrected-with-hosts.csv.gz"])
def test_benign_rows_give_at_most_two_incidents(reference, pattern):
    table = read(*sorted(reference.glob(pattern)))
    benign = table.filter(pc.equal(table["group"], "benign"))
    assert len(benign) >= 2500
    assert len(score(benign)[1]) <= 2
