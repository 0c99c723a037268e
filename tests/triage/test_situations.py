"""An analyst's day at the queue, in a real browser on `flowglass serve`, by keyboard where a key exists."""

import json
import re
from datetime import timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from app.destinations.setup import DestinationOptions, add_destination
from app.store.database import db, now
from app.store.tables import Sensor
from tests.behaviours.traffic import UNANSWERED, flows, hosts
from tests.serving import admin_page, make_app, new_browser, serving, signed_in
from tests.triage.stock import DAY, GROUPS, Live, act, assessed, attack, community_id, stock, stored

HOSTILE = "=1+1<img src=x onerror=alert(1)><a href='//x'>\"q\"</a>{{7*7}}"

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Each test keeps to addresses of its own."""
    folder = tmp_path_factory.mktemp("situations") / "data"
    with serving(folder) as server, new_browser() as browser, admin_page(browser, server) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        app = make_app(folder)
        yield page, app, signed_in(app, "analyst", "bob")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def cursor(page):
    return page.locator("tr.cursor")


def rows(page):
    return page.locator("#queue tbody tr")


def test_situation_1_a_shift_starts_with_forty_thousand_flagged_flows(site):
    page, app, bob = site
    flood = flows(np.arange(39_900) / 100, hosts("198.18", np.arange(39_900)), "10.1.0.1", 80, **UNANSWERED)
    run = stock(
        app,
        flood,
        attack("Guess", 60, "203.0.113.1", "10.1.0.2", 22),
        attack("Guess", 40, "203.0.113.2", "10.1.0.2", 22),
    )
    act(bob, "escalate:bob", stored(app, run_id=run)["203.0.113.1"], note="Asked the server's owner")
    with app.app_context():
        db.session.add(Sensor(name="branch", heard=now() - timedelta(days=1), created=now() - timedelta(days=2)))
        db.session.commit()

    page.goto(f"/?run={run}")
    expect(page.locator("#handover")).to_contain_text("Asked the server's owner")
    expect(page.locator("#handover")).to_contain_text("1 high")
    page.get_by_role("link", name=re.compile("^Open incidents")).click()
    expect(page.locator("#counts")).to_contain_text("3 incidents from 40,000 alerting flows")
    expect(page.locator("#health")).to_contain_text("dead branch")
    expect(rows(page).nth(1)).to_contain_text(re.compile(r"medium.*escalated.*bob.*60.*0\.6.*15:06:40.*15:07:39", re.S))
    press(page, "/")
    page.keyboard.type("203.0.113.0/30\n")
    expect(rows(page)).to_have_count(2)
    assert page.url.endswith(f"/triage?q=203.0.113.0%2F30&run={run}")

    page.goto("/account")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()
    page.goto(f"/?run={run}&since=2025-06-16T00:00&until=2025-06-16T01:00&zone=Asia/Tokyo")
    expect(page.locator(".xtitle")).to_have_text("Time (Asia/Tokyo)")
    expect(page.locator(".dash-graph--pending")).to_have_count(0)
    page.locator(".point path").last.click(force=True)
    expect(rows(page).first).to_contain_text("2025-06-16 00:06:40")


def test_situation_2_a_scan_lands_as_one_row_and_never_moves_the_cursor(site):
    page, app, _ = site
    scanners = hosts("192.0.2", np.arange(1, 61))
    stock(app, *(attack("Scan", 70 - n, each, "10.2.0.1", at=n * DAY) for n, each in enumerate(scanners)))
    page.goto("/triage?address=10.2.0.0/16")
    press(page, "j", "j", "x")
    expect(cursor(page)).to_contain_text("192.0.2.3 ")
    place = cursor(page).bounding_box()["y"]

    live = Live(app)
    live.feed(flows(np.arange(500) / 10, "10.2.9.9", "10.2.0.1", 1 + np.arange(500), **UNANSWERED))
    expect(rows(page).first).to_contain_text(re.compile("10.2.9.9 scanned 10.2.0.1.*500 ports", re.S))
    expect(rows(page).first.locator(".spark")).to_be_visible()
    live.feed(flows(50 + np.arange(200) / 10, "10.2.9.9", "10.2.0.1", 501 + np.arange(200), **UNANSWERED))
    expect(rows(page).first).to_contain_text("700 ports")
    expect(cursor(page)).to_contain_text("192.0.2.3 ")
    expect(cursor(page).get_by_role("checkbox")).to_be_checked()
    assert cursor(page).bounding_box()["y"] == pytest.approx(place, abs=1)

    press(page, "*", "*")
    expect(page.locator("#ticked")).to_contain_text("All 61 that match")
    press(page, "e")
    expect(page.locator("#snackbar")).to_contain_text("Archived (61 incidents).")
    expect(page.locator("#rows")).to_contain_text("No incident matches")
    press(page, "u")
    expect(page.locator("#counts")).to_contain_text("61 incidents")


def test_a_verdict_takes_one_key_and_moves_to_the_next_incident(site):
    page, app, _ = site
    sources = hosts("10.3.0", np.arange(1, 7))
    run = stock(app, *(attack("Guess", 20 - n, each, "10.3.1.1", 22, at=-DAY) for n, each in enumerate(sources)))
    page.goto(f"/triage?run={run}")
    press(page, "?")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("fFalse positive"))
    press(page, "Escape", "t", "f", "a", "u")
    expect(page.locator("#snackbar")).to_contain_text("Undid")
    expect(rows(page)).to_have_count(4)
    expect(cursor(page)).to_contain_text(sources[2])
    press(page, "j", "c")
    assert page.evaluate("navigator.clipboard.readText()") == sources[3]

    press(page, "Enter")
    for source, key in ((sources[3], "d"), (sources[4], "u"), (sources[3], "f"), (sources[4], "q")):
        expect(page.get_by_role("heading", level=1)).to_contain_text(source)
        page.wait_for_load_state()
        press(page, key)
    expect(cursor(page)).to_contain_text(sources[4])
    verdicts = [stored(app, run_id=run)[source].verdict for source in sources]
    assert verdicts == ["true positive", "false positive", None, "false positive", None, None]


@pytest.fixture
def four(site):
    """The queue on a run of four incidents, and a function that reads them afresh, in the queue's order."""
    page, app, _ = site
    sources = hosts("10.5.0", np.arange(1, 5))
    run = stock(app, *(attack("Guess", 20 - n, each, "10.5.1.1", 22) for n, each in enumerate(sources)))
    page.goto(f"/triage?run={run}")
    return lambda: [*map(stored(app, run_id=run).get, sources)]


def notes(incidents):
    return [[event.change.note for event in each.history if event.change.note] for each in incidents]


def told(page, words):
    expect(page.locator("#snackbar")).to_contain_text(words)


@pytest.mark.parametrize("pause", [0, 100])
def test_quick_keys_apply_in_order_and_an_undo_returns_to_its_incident(site, four, pause):
    page = site[0]
    for key in "futmtxjxmaud":
        page.keyboard.press(key, delay=pause)
    told(page, "duplicate (2 incidents)")
    assert [(each.verdict, each.owner) for each in four()] == [
        ("true positive", None),
        ("true positive", "ada"),
        ("duplicate", "ada"),
        ("duplicate", "ada"),
    ]


def test_a_refused_action_leaves_its_tick_and_note_in_view(site, four):
    page, _, bob = site
    press(page, "x", "n", *"Mine", "Escape")
    act(bob, "assign:bob", four()[0])
    press(page, "t", "j", "d")
    told(page, re.compile("bob changed.*left out"))
    expect(rows(page).first.get_by_role("checkbox")).to_be_checked()
    expect(page.get_by_label("Note")).to_have_value("Mine")
    press(page, "t")
    told(page, f"true positive (1 incident). {four()[0].title}")
    assert notes(four()) == [["Mine"], [], [], []]
    assert [each.verdict for each in four()] == ["true positive", None, None, None]


def test_an_unsaved_note_stays_with_its_incident_on_every_page(site, four):
    page = site[0]
    press(page, "n", *"First", "Escape", "j", "d", "n", *"Third", "Escape", "o")
    expect(page.get_by_role("heading", level=1)).to_have_text(four()[2].title)
    expect(page.get_by_label("Note")).to_have_value("Third")
    press(page, "n", "End", "!", "Escape", "p")
    expect(page.locator("#preview")).to_be_visible()
    page.go_back()
    press(page, "j")
    expect(page.locator("#unsaved a")).to_have_text(["First", "Third!"])
    expect(page.get_by_label("Note")).to_have_value("")
    for key in "kmfut":
        page.keyboard.press(key, delay=60)
    told(page, f"true positive (1 incident). {four()[2].title}")
    expect(page.locator("#unsaved a")).to_have_text(["First"])
    press(page, "q")
    expect(rows(page)).to_have_count(2)
    page.wait_for_load_state()
    press(page, "k", "N")
    told(page, "Added a note")
    assert notes(four()) == [["First"], [], ["Third!"], []]
    assert [each.verdict for each in four()] == [None, "duplicate", "true positive", None]


def test_the_last_incidents_verdict_returns_to_the_queue_where_it_can_be_undone(site, four):
    page, _, bob = site
    act(bob, "archive", *four()[1:])
    page.goto(f"/incidents/{four()[0].id}?run={four()[0].run_id}")
    press(page, "f")
    expect(page.locator("#rows")).to_contain_text("No incident matches")
    told(page, "false positive")
    press(page, "u", "s")
    told(page, "Escalated")
    assert (four()[0].state, four()[0].verdict) == ("escalated", None)


def test_situation_4_the_tuesday_scanner_is_suppressed_from_its_alert(site):
    page, app, bob = site
    weeks = [
        attack("Scan", 30 + week, "10.4.0.5", "10.4.1.1", 1000 + np.arange(30 + week), 7 * week * DAY)
        for week in range(3)
    ]
    run = stock(app, *weeks, attack("Scan", 9, "10.4.0.6", "10.4.1.2"))
    act(bob, "verdict:true positive", stored(app, run_id=run)["10.4.0.6"])
    page.goto("/triage?address=10.4.0.0/16")
    press(page, "p")
    expect(page.get_by_label("Source")).to_have_value("10.4.0.5")
    expect(page.locator("#preview")).to_contain_text("It hides 3 incidents of 93 flows")
    page.get_by_label("Source").fill("10.4.0.0/24")
    page.get_by_label("Target").fill("")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview")).to_contain_text("This rule fits 1 confirmed attack")
    page.get_by_label("Source").fill("10.4.0.5")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview")).not_to_contain_text("confirmed attack")
    page.get_by_label("Reason").fill("Our vulnerability scanner")
    page.get_by_label("Owner").select_option("bob")
    page.get_by_role("button", name="Suppress").click()
    expect(page.get_by_text("Suppressed 3 incidents")).to_be_visible()

    stock(app, attack("Scan", 30, "10.4.0.5", "10.4.1.9", at=21 * DAY))
    page.goto("/triage?address=10.4.0.0/16")
    expect(page.locator("#rows")).to_contain_text("No incident matches")
    press(page, "g", "p")
    expect(page.get_by_role("row", name="Our vulnerability scanner")).to_contain_text("bob")
    page.get_by_role("link", name="4 incidents").click()
    expect(page.locator("#queue tbody .tag.suppressed")).to_have_count(4)


def test_situation_7_an_incident_is_escalated_with_its_history_report_and_export(site):
    page, app, bob = site
    run = stock(app, attack("Guess", 12, "203.0.113.77", "10.7.0.1", 22))
    (incident,) = stored(app, run_id=run).values()
    with app.app_context():
        add_destination(DestinationOptions(name="Tier 3", kind="file", address="tier3", format="eve"), "ada")
    page.goto(f"/incidents/{incident.id}")
    expect(page.locator("main")).to_contain_text("Consistent with T1110.001")
    press(page, "c")
    assert page.evaluate("navigator.clipboard.readText()") == community_id(0)

    act(bob, "assign:bob", incident)
    press(page, "n")
    page.keyboard.type("Three logins succeeded")
    press(page, "Escape", "s")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Not saved: bob changed.*assigned to bob"))
    expect(page.get_by_label("Note")).to_have_value("Three logins succeeded")
    page.wait_for_load_state()
    press(page, "s")
    expect(page.locator("#history")).to_contain_text(
        re.compile("ada escalated to bob.*Three logins.*bob assigned", re.S)
    )

    expect(page.locator("#deliveries .tag")).to_have_text("sent")
    report = page.request.get(page.get_by_role("link", name="Report").get_attribute("href")).text()
    assert all(fact in report for fact in ("Three logins succeeded", "T1110.001", community_id(0)))
    assert not re.search(r"""(src|<link[^>]*href)=["'](?!data:)""", report)
    page.get_by_text("Export", exact=True).click()
    with page.expect_download() as export:
        page.get_by_role("link", name=re.compile("ECS")).click()
    assert json.loads(export.value.path().read_text())["network"]["community_id"] == community_id(0)


def test_markup_and_formulas_in_names_labels_and_notes_stay_text(site):
    page, app, bob = site
    run = stock(app, attack(HOSTILE, 50, "10.8.0.1", "10.8.0.2"), name=HOSTILE, groups=GROUPS | {HOSTILE: None})
    (incident,) = stored(app, run_id=run).values()
    act(bob, "note", incident, note=f"{HOSTILE}\nsecond line")
    bob.post("/hosts/10.8.0.1", data={"name": HOSTILE})
    bob.post("/views", data={"name": HOSTILE[:60], "shared": "true"})
    for address in (
        f"/?run={run}",
        f"/triage?run={run}",
        f"/incidents/{incident.id}",
        "/hosts",
        "/hosts/10.8.0.2",
        f"/suppressions/new?incident={incident.id}",
        f"/runs/{run}/flows",
    ):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page.locator(".spinner-border")).to_have_count(0)
        assert page.locator("main img[src=x], main a[href='//x']").count() == 0
    page.goto(f"/incidents/{incident.id}")
    expect(page.locator(".note").first).to_have_text(f"{HOSTILE}\nsecond line", use_inner_text=True)


def test_new_cases_appear_while_the_chosen_one_keeps_its_place_and_note(site):
    page, app, _ = site
    live, listed = Live(app), page.locator("#case-rows tbody tr")
    page.goto(f"/cases?run={live.run}")
    live.report(assessed("10.77.0.1"))
    expect(cursor(page)).to_contain_text("10.77.0.1")
    page.locator("[name=note]").fill("Asked its owner")
    live.report(assessed("10.77.0.2", "high"))
    expect(listed).to_contain_text(["10.77.0.2", "10.77.0.1"])
    expect(cursor(page)).to_contain_text("10.77.0.1")
    press(page, "Escape", "k", "j", "t")
    expect(listed).to_have_count(1)
    (judged,) = stored(app, run_id=live.run, verdict="true positive").values()
    assert (judged.top_source, judged.history[0].change.note) == ("10.77.0.1", "Asked its owner")
