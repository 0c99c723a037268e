"""The internet's scans and guesses are a few incidents, which a source leaves once it achieves something."""

import numpy as np
import pytest

from tests.behaviours.simulated import guessing as sim
from tests.behaviours.traffic import REFUSED, flows, hosts, one_way_records, scored_as_file, scored_live, together

SERVER, OUTSIDE = sim.SERVER, hosts("203.0.113", range(1, 31))
SCANNER, GUESSER = OUTSIDE[4], OUTSIDE[20]
LONG = {"duration": 600.0, "src_packets": 500, "src_bytes": 40_000, "dst_bytes": 300_000}
pytestmark = pytest.mark.parametrize("run", [scored_as_file, scored_live])


def noise(servers=(SERVER,), guessers=OUTSIDE[8:]):
    rng, ports = np.random.default_rng(0), np.arange(1, 41)
    scans = [flows(600 * n + ports, source, SERVER, ports, **REFUSED) for n, source in enumerate(OUTSIDE[:8])]
    guesses = [
        sim.ssh(rng, 300 * n + 5.0 * np.arange(12), source, servers[n % len(servers)])[0]
        for n, source in enumerate(guessers)
    ]
    return together(*scans, *guesses)


def test_a_few_guessers_on_each_of_many_hosts_share_an_incident(run):
    found = run(noise(hosts("10.0.0", range(22, 33)))).incidents
    assert sorted(each.source_count for each in found if each.family == "password guessing") == [1, 21]
    assert len(found) <= 4


def test_a_source_that_an_inside_host_calls_or_serves_gets_its_own_incident(run):
    later = flows([9000], "10.0.0.7", SCANNER, 4444), flows([9100], GUESSER, SERVER, 443, **LONG)
    first, second, *rest = run(together(noise(), *later)).incidents
    assert (first.title, first.flows) == (f"10.0.0.7 connected to {SCANNER}, which had scanned", 1)
    assert (second.title, second.flows) == (f"{GUESSER} guessed passwords, then held a session with {SERVER}", 1)
    assert len(rest) <= 4
    if run is scored_as_file:
        assert [each.sources for each in rest if SCANNER in each.sources] == [[SCANNER]]


def test_detectors_that_run_side_by_side_find_the_same(run, monkeypatch):
    table = together(noise(), flows([9000], "10.0.0.7", SCANNER, 4444))
    in_turn = [each.as_json() | {"key": ""} for each in run(table).incidents]
    monkeypatch.setattr("ml.pipeline.core._WORTH_THREADS", 0)
    assert [each.as_json() | {"key": ""} for each in run(table).incidents] == in_turn


def test_a_page_a_servers_own_check_an_earlier_call_and_replies_are_no_contact(run):
    page, ident = flows([9000], SCANNER, SERVER, 443, dst_bytes=200_000), flows([9000], SERVER, SCANNER, 113)
    table = together(noise(), page, ident, flows([0], SERVER, OUTSIDE[7], 443))
    for each in (table, one_way_records(table)):
        assert {found.family for found in run(each).incidents} <= {"port scan", "password guessing"}


def test_a_guesser_that_gets_in_leaves_the_others_as_they_were(run):
    first, *rest = run(together(noise(), flows([9000], GUESSER, SERVER, 22, **LONG))).incidents
    assert (first.sources, first.severity, first.succeeded) == ([GUESSER], "high", True)
    assert {(each.severity, each.succeeded) for each in rest} == {("low", False)}
