import numpy as np
import pytest

from tests.behaviours.simulated import arp as sim
from tests.behaviours.simulated.guessing import joined
from tests.behaviours.traffic import hosts, scored_as_file, scored_live

DESKS = hosts("10.1.0", np.arange(40) + 1)
DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])


def spoofing(run, *simulators, seconds=1800):
    rng = np.random.default_rng(0)
    result = run(*joined(*(simulate(rng, DESKS, seconds) for simulate in simulators)))
    return [each for each in (*result.incidents, *result.leads) if each.family == "ARP spoofing"]


@DRIVERS
@pytest.mark.parametrize("poisons", [sim.poisons_both_ways, sim.poisons_one_way, sim.poisons_by_announcement])
def test_the_spoofer_is_named_and_not_the_owner_who_answers_back(run, poisons):
    (incident,) = spoofing(run, sim.neighbours, poisons)
    assert (incident.sources, incident.lead) == ([sim.SPOOFER], False)
    assert sim.GATEWAY in incident.targets
    assert incident.evidence.startswith(f"The card {sim.card(sim.SPOOFER)} claimed ")


def test_a_card_that_asks_for_the_address_it_has_just_claimed_is_a_spoofer():
    (incident,) = spoofing(scored_as_file, sim.poisons_and_asks, seconds=20)
    assert (incident.sources, incident.targets[0]) == ([sim.SPOOFER], "10.1.0.200")


def test_poisoning_both_ways_shows_although_the_owners_never_speak():
    (incident,) = spoofing(scored_as_file, sim.poisons_both_ways, seconds=10)
    assert (incident.title, incident.severity) == (f"{sim.SPOOFER} posed as 2 hosts by ARP", "high")


@DRIVERS
@pytest.mark.parametrize("twin", [sim.dhcp_churn, sim.failover, sim.proxy_arp, sim.bonded_cards])
def test_addresses_that_move_for_good_reasons_are_no_spoofing(run, twin):
    assert [each.evidence for each in spoofing(run, sim.neighbours, twin)] == []
