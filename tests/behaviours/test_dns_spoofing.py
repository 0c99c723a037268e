"""Forged DNS answers and poisoned local name services."""

import numpy as np
import pytest

from tests.behaviours.simulated import dns
from tests.behaviours.test_tunnels import DRIVERS

FORGER, VICTIM, REAL = "10.0.0.66", "10.0.0.77", "93.184.216.34"
NAMES = ["fileserver", "printr", "intranet", "sql01"]


def found(run, traffic, *details, host=FORGER):
    return run(*traffic(np.random.default_rng(0), host, 60, *details)).incidents


@DRIVERS
@pytest.mark.parametrize(
    ("names", "service"),
    [(NAMES[:3], "llmnr"), (["wpad"], "llmnr"), (NAMES, "nbns"), ([f"{name}.local" for name in NAMES], "mdns")],
)
def test_a_host_that_answers_for_others_names_is_spoofing(run, names, service):
    (incident,) = found(run, dns.local_answers, names, service)
    assert (incident.family, incident.sources, incident.technique) == ("DNS spoofing", [FORGER], "T1557.001")
    assert incident.targets == [VICTIM]


@DRIVERS
@pytest.mark.parametrize(
    ("names", "service"),
    [
        (["files"] * 9, "llmnr"),
        (["dc01", "corp", "workgroup"], "nbns"),
        ([f"{number:08x}-1111-2222-3333-444444444444.local" for number in range(9)], "mdns"),
    ],
)
def test_a_host_may_answer_for_its_own_names(run, names, service):
    assert found(run, dns.local_answers, names, service) == []


@DRIVERS
@pytest.mark.parametrize("answers", [(FORGER, REAL), (REAL, FORGER)])
def test_a_forged_answer_shows_whether_or_not_it_wins_the_race(run, answers):
    (incident,) = found(run, dns.raced_answers, *answers, host=VICTIM)
    assert (incident.family, incident.sources, incident.targets) == ("DNS spoofing", [FORGER], [VICTIM, dns.RESOLVER])
    assert f"for bank.example was answered both with {FORGER} and with {REAL}" in incident.evidence


@DRIVERS
@pytest.mark.parametrize(("second", "incidents"), [(REAL, 0), ("93.184.7.7", 0), ("151.101.1.1", 1)])
def test_duplicated_and_balanced_answers_do_not_conflict(run, second, incidents):
    names = [f"{name}.example" for name in NAMES]
    assert len(found(run, dns.raced_answers, REAL, second, names, host=VICTIM)) == incidents
