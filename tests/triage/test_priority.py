"""The queue puts a compromised host first, however much the internet scans and floods."""

import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from app.settings import RESOURCES
from app.store.database import changing_schema
from ml.flows.labels import BOT, GUESSING, PROBE
from tests.behaviours.traffic import REFUSED, flows, hosts, scored_as_file, scored_live, together
from tests.triage.stock import DAY, Live, act, assessed, attack, listed, states, stock, stored
from tests.triage.test_rules import budget

INFECTED, OTHER, SERVER, OUTSIDER = "10.0.1.5", "10.0.1.6", "10.0.0.9", "203.0.113.9"


def beacon(source=INFECTED, **fields):
    return assessed(source, group=BOT, technique="T1071", **fields)


def sweep(source):
    return assessed(source, key=f"sweep {source}", family="host sweep", group=PROBE, technique="T1595")


def scans(sources, at=0):
    ports = np.arange(1, 41)
    return [flows(at + 600 * n + ports, source, SERVER, ports, **REFUSED) for n, source in enumerate(sources)]


def test_an_inside_host_outranks_an_outside_flood_and_the_page_says_why(app, ada):
    live = Live(app)
    live.feed(attack("Flood", 300, OUTSIDER))
    live.report(sweep(OTHER), sweep(INFECTED))
    assert listed(ada) == [OTHER, INFECTED, OUTSIDER]
    live.report(beacon())
    assert listed(ada) == [INFECTED, INFECTED, OTHER, OUTSIDER]
    swept = stored(app, family="host sweep")[INFECTED]
    page = ada.get(f"/incidents/{swept.id}").text
    assert "Why its priority is 60" in page and f"{INFECTED} also shows command and control" in page

    act(ada, "verdict:false positive", stored(app, family="beaconing")[INFECTED])
    assert stored(app, family="host sweep")[INFECTED].priority == 50
    ada.post(f"/hosts/{SERVER}", data={"criticality": "critical"})
    assert listed(ada) == [OUTSIDER, OTHER, INFECTED]


def test_guessing_that_got_in_counts_against_its_target(app):
    guess = assessed(OUTSIDER, "high", family="password guessing", group=GUESSING, technique="T1110.001")
    Live(app).report(replace(guess, targets=[SERVER], succeeded=True), beacon(SERVER))
    assert {source: each.priority for source, each in stored(app).items()} == {OUTSIDER: 80, SERVER: 75}


def test_an_upgrade_gives_stored_incidents_the_same_priorities(app, ada):
    stock(app, attack("Flood", 300, OUTSIDER), attack("Scan", 9, OTHER, "10.0.0.8"))
    Live(app).report(beacon(), sweep(INFECTED))
    ada.post(f"/hosts/{SERVER}", data={"criticality": "critical"})
    columns = ("priority", "priority_parts", "compromise", "suspect", "succeeded")

    def results():
        return {
            (source, family): [getattr(each, name) for name in columns]
            for family in ("Flood", "Scan", "beaconing", "host sweep")
            for source, each in stored(app, family=family).items()
        }

    before = results()
    with app.app_context(), changing_schema() as connection:
        for name in ("priority", "suspect"):
            connection.exec_driver_sql(f"DROP INDEX ix_incidents_{name}")
        for name in columns:
            connection.exec_driver_sql(f"ALTER TABLE incidents DROP COLUMN {name}")
        with Operations.context(MigrationContext.configure(connection)):
            ScriptDirectory(str(RESOURCES / "migrations")).get_revision("0023").module.upgrade()
    assert results() == before and before[OUTSIDER, "Flood"][0] == 55


def test_a_budget_holds_no_sign_of_compromise_and_a_search_finds_what_it_holds(app, ada):
    budget(app, 1)
    live = Live(app)
    live.feed(attack("Guess", 50, OUTSIDER))
    live.report(beacon(), sweep(OTHER))
    assert states(app) == {INFECTED: "open", OTHER: "open", OUTSIDER: "held"}
    assert (listed(ada), listed(ada, q=OUTSIDER)) == ([INFECTED, OTHER], [OUTSIDER])


def test_a_budget_holds_no_spoofing(app):
    budget(app, 1)
    Live(app).report(beacon(), assessed(OTHER, family="ARP spoofing", technique="T1557.002"))
    assert states(app) == {INFECTED: "open", OTHER: "open"}


def test_one_family_cannot_use_up_the_budget(app):
    budget(app, 4)
    guessers = hosts("203.0.113", range(1, 7))
    stock(app, *(attack("Guess", 20 - n, each) for n, each in enumerate(guessers)), attack("Scan", 3, OUTSIDER))
    assert set(stored(app, state="open")) == {*guessers[:3], OUTSIDER}


@pytest.mark.parametrize(("scored", "crowds"), [(scored_as_file, [8, 12]), (scored_live, [8, 11])])
def test_outside_scanners_share_an_incident_a_day_and_an_inside_one_comes_first(scored, crowds):
    outside = hosts("203.0.113", range(1, 21))
    table = together(*scans([*outside[:12], INFECTED]), *scans(outside[12:], DAY))
    first, *others = scored(table).incidents
    assert first.sources == [INFECTED]
    assert sorted(each.source_count for each in others if each.source_count > 1) == crowds
    assert sum(each.flows for each in others) == 800


def test_a_few_scanners_stay_apart_and_so_does_one_that_an_inside_host_calls():
    outside = hosts("203.0.113", range(1, 8))
    assert [each.source_count for each in scored_as_file(together(*scans(outside[:4]))).incidents] == [1] * 4
    calls = flows(5000 + 60 * np.arange(100), SERVER, outside[0], 4444)
    found = scored_as_file(together(*scans(outside), calls)).incidents
    assert [each.title for each in found if each.family == "port scan"] == [
        f"6 sources scanned {SERVER}",
        f"{outside[0]} scanned {SERVER}",
    ]


def test_expected_offers_the_narrowest_suppression_and_the_updater_does_not_ask_again(app, ada):
    live = Live(app)
    live.report(beacon(domains=["update.vendor.example"]))
    offer = act(ada, "verdict:expected", stored(app)[INFECTED], note="Our updater").json["offer"]
    fields = re.findall(r'<input[^>]* name="(\w+)"[^>]* value="([^"]+)"', ada.get(offer).text)
    form = {name: unescape(value) for name, value in fields}
    proposed = [form.get(name) for name in ("source", "target", "domain", "reason", "days")]
    assert proposed == [INFECTED, None, "update.vendor.example", "Our updater", "365"]
    assert ada.post(offer, data=form | {"family": "beaconing", "make": ""}).status_code == 302

    live.report(beacon(key="again", domains=["update.vendor.example"]), beacon(key="other"))
    assert [stored(app, key=key)[INFECTED].state for key in ("again", "other")] == ["suppressed", "open"]


def test_a_suppression_for_many_targets_is_proposed_for_their_subnet(app, ada):
    stock(app, attack("Scan", 200, INFECTED, hosts("10.0.7", range(200))))
    assert 'value="10.0.7.0/24"' in ada.get(f"/suppressions/new?incident={stored(app)[INFECTED].id}").text
