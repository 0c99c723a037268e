import numpy as np
import pytest

from tests.behaviours.traffic import events, flows, scored_as_file, scored_live

HOST, POOL = "10.1.0.7", "198.51.100.9"
DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])


def mining(run, kind, count=1, client=HOST, server=POOL, **said):
    table = flows(np.arange(count) * 5, client, server, 443)
    result = run(table, events(table, kind, **said))
    return [each for each in (*result.incidents, *result.leads) if each.family == "mining"]


@DRIVERS
@pytest.mark.parametrize(
    "methods", [["mining.subscribe", "mining.submit"], ["login", "job"], ["eth_submitLogin", "eth_submitWork"]]
)
def test_each_dialect_of_stratum_is_one_incident(run, methods):
    (incident,) = mining(run, "stratum", 2, operation=methods)
    assert (incident.title, incident.severity) == (f"{HOST} mined cryptocurrency for {POOL}", "high")
    assert incident.evidence == f"It spoke a mining protocol, with {methods[0]} and {methods[1]}."


def test_a_probe_from_outside_is_no_mining():
    assert mining(scored_as_file, "stratum", client=POOL, server=HOST, operation="mining.subscribe") == []


@pytest.mark.parametrize(
    ("said", "leads"),
    [
        ({"name": "xmr-eu.example.org"}, 1),
        ({"name": "stratum.example.org"}, 1),
        ({"certificate_subject": "CN=mining.example"}, 1),
        ({"name": "pool.ntp.org"}, 0),
        ({"name": "www.coalminers.example"}, 0),
        ({"name": "carpool.example.org"}, 0),
    ],
)
def test_a_name_like_a_pools_is_only_a_lead(said, leads):
    assert [each.lead for each in mining(scored_as_file, "tls", **said)] == [True] * leads
