"""Guessing by the protocol's own outcome, quiet guessing, and the failures of ordinary life."""

import numpy as np
import pytest

from tests.behaviours.ordinary import DAY, busy_site
from tests.behaviours.simulated import guessing as sim
from tests.behaviours.traffic import events, hosts, scored_as_file, scored_live, together

INSIDER, OUTSIDER = "10.1.0.7", "203.0.113.7"
DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found(run, traffic):
    return [each for each in run(*traffic).incidents if each.family == "password guessing"]


@DRIVERS
@pytest.mark.parametrize(
    ("simulate", "host", "title", "severity"),
    [
        (sim.two_on_each_host, INSIDER, f"{INSIDER} sprayed passwords on 200 hosts port 22", "medium"),
        (sim.two_on_each_host, OUTSIDER, f"{OUTSIDER} sprayed passwords on 200 hosts port 22", "low"),
        (sim.three_from_each_source, sim.SERVER, f"300 sources guessed passwords on {sim.SERVER} port 22", "low"),
        (sim.every_quarter_hour, OUTSIDER, f"{OUTSIDER} guessed passwords on {sim.SERVER} port 22", "low"),
        (sim.among_banner_probes, INSIDER, f"{INSIDER} guessed passwords on {sim.SERVER} port 22", "medium"),
        (sim.spraying, INSIDER, f"{INSIDER} sprayed passwords on {sim.CONTROLLER} port 88", "medium"),
    ],
)
def test_guessing_over_three_days_is_one_incident(run, rng, simulate, host, title, severity):
    table, said = simulate(rng, host, 3 * DAY)
    result = run(table, said)
    assert [(each.title, each.severity) for each in result.incidents] == [(title, severity)]
    assert 0.9 * len(table) <= result.incidents[0].flows <= len(table)


def test_quiet_guessers_stand_out_from_an_office_in_flows_alone(rng):
    attacks = {INSIDER: sim.two_on_each_host, "10.0.0.23": sim.three_from_each_source, OUTSIDER: sim.every_quarter_hour}
    tables = [simulate(rng, host, 3 * DAY)[0] for host, simulate in attacks.items()]
    incidents = found(scored_as_file, [together(busy_site(seconds=3 * DAY, volume=2000), *tables)])
    assert sorted(each.flows for each in incidents) == sorted(map(len, tables))


@DRIVERS
@pytest.mark.parametrize(
    ("kind", "status", "technique"),
    [("kerberos", sim.UNKNOWN, "T1087.002"), *((kind, "no", "T1110.003") for kind in ("ntlm", "ftp", "smtp"))],
)
def test_the_protocols_outcome_shows_spraying_and_the_search_for_accounts(run, rng, kind, status, technique):
    (incident,) = found(run, sim.spraying(rng, INSIDER, 3000, status, kind))
    assert (incident.technique, incident.flows) == (technique, 30)
    assert incident.evidence.startswith("30 logins failed in ")


@DRIVERS
def test_a_session_or_a_login_after_guesses_raises_the_incident(run, rng):
    guesses = sim.ssh(rng, np.arange(40) * 5.0, OUTSIDER)
    assert [each.severity for each in found(run, guesses)] == ["low"]
    (incident,) = found(run, sim.joined(guesses, sim.session(rng, [210], OUTSIDER)))
    assert (incident.severity, incident.flows) == ("high", 41)
    assert incident.evidence.endswith(f"then {OUTSIDER} held a session of 15 min and 340,000 bytes with {sim.SERVER}.")
    (incident,) = found(run, sim.joined(sim.spraying(rng, OUTSIDER, 60), sim.logins([70], OUTSIDER, "kim")))
    assert (incident.severity, incident.evidence[-7:]) == ("high", "as kim.")


@DRIVERS
@pytest.mark.parametrize(
    ("simulate", "host"),
    [
        (sim.typos, hosts("10.1", np.arange(300) + 1)),
        *((each, INSIDER) for each in (sim.stale_password, sim.terminal_server, sim.short_commands, sim.fetches_code)),
    ],
)
def test_ordinary_failures_are_no_guessing(run, rng, simulate, host):
    assert found(run, simulate(rng, host, 3 * DAY)) == []


@DRIVERS
def test_tls_to_the_port_of_ssh_is_no_guessing_and_hides_none(run, rng):
    table, _ = sim.ssh(rng, np.arange(40) * 6.0, INSIDER)
    assert found(run, (table, events(table, "tls"))) == []
    assert len(found(run, (table, events(table.take([0, 39]), "tls")))) == 1


def test_slow_failures_of_one_account_are_a_lead_unless_it_is_built_in():
    def failing(account):
        return scored_as_file(*sim.logins(np.arange(60) * 900, INSIDER, account, sim.WRONG))

    phone = failing("kim")
    assert phone.incidents == []
    assert f"{INSIDER} keeps failing to sign in on {sim.CONTROLLER} port 88" in [each.title for each in phone.leads]
    assert [each.family for each in failing("Administrator").incidents] == ["password guessing"]
