import numpy as np
import pytest

from ml.pipeline.files import Scoring
from tests.behaviours.traffic import events, flows, hosts, scored_as_file, scored_live

HOST, OUTSIDE = "10.1.0.7", "198.51.100.9"


def imported(result):
    return [each for each in (*result.incidents, *result.leads) if each.family == "imported alert"]


def alerts(run, client, server, signature, category, status="high", count=6, **more):
    table = flows(np.arange(count) ** 2, client, server, 80)
    said = {"operation": signature, "detail": category, "status": status, "client_software": "Suricata"} | more
    return imported(run(table, events(table, "alert", **said)))


@pytest.mark.parametrize("run", [scored_as_file, scored_live])
def test_a_hosts_malware_alerts_are_one_incident_with_their_flows(run):
    signatures = ["ET MALWARE Example Checkin"] * 4 + ["ET MALWARE Example Upload"] * 2
    (incident,) = alerts(run, HOST, OUTSIDE, signatures, "A Network Trojan was detected", interface="T1573")
    assert (incident.severity, incident.flows, incident.technique) == ("high", 6, "T1573")
    assert incident.title == f"Suricata reported malware from {HOST} to {OUTSIDE}"
    assert incident.evidence == "6 alerts in 25 s: ET MALWARE Example Checkin and ET MALWARE Example Upload."


def test_attempts_from_the_internet_share_one_low_incident():
    sources = hosts("203.0.113", range(6))
    (incident,) = alerts(scored_as_file, sources, HOST, "ET EXPLOIT Example", "Web Application Attack")
    assert (incident.severity, incident.source_count, incident.technique) == ("low", 6, "T1190")


@pytest.mark.parametrize(
    ("signature", "category"),
    [
        ("ET POLICY Example", "Potential Corporate Privacy Violation"),
        ("ET INFO Example", "A Network Trojan was detected"),
        ("SURICATA STREAM Example", "Generic Protocol Command Decode"),
        ("SSL::Invalid_Server_Cert", None),
    ],
)
def test_informational_policy_and_protocol_alerts_are_leads(signature, category):
    assert [each.lead for each in alerts(scored_as_file, HOST, OUTSIDE, signature, category)] == [True]


def test_the_reference_files_alerts_make_three_incidents_and_a_lead(reference):
    scoring = Scoring([reference / "logs" / "suricata-eve.json"], slim=True)
    list(scoring)
    assert [each.lead for each in imported(scoring)] == [False, False, False, True]
    assert sum(int(each.evidence.split()[0]) for each in imported(scoring)) == 745
