"""The demo fills the pages, so it is also where every page is checked for accessibility."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from app.destinations.setup import DestinationOptions, add_destination
from app.store.database import db, now
from app.store.tables import Sensor
from app.suppressions.rules import Rule, suppress
from ml.behaviours.registry import BEHAVIOURS
from tests.accessibility import serious_faults
from tests.serving import admin_page, make_app, new_browser, serving


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "data"
    with serving(folder, "--demo") as server, new_browser() as browser, admin_page(browser, server) as page:
        page.goto("/jobs")
        # The second scoring is the last job to be asked for.
        expect(page.get_by_role("link", name=re.compile("^Score"))).to_have_count(2, timeout=400_000)
        expect(page.locator("tr", has_not_text="Explain").locator(".tag:not(.done)")).to_have_count(0)
        yield page, make_app(folder)


def test_the_demo_fills_every_page_and_is_marked_synthetic(demo):
    page, _ = demo
    for address in ("/", "/triage", "/datasets", "/models", "/studies"):
        page.goto(address)
        expect(page.locator("main")).to_contain_text("synthetic")
    page.goto("/triage")
    families = page.get_by_label("Family").locator("option").all_inner_texts()
    assert {behaviour.kind.family for behaviour in BEHAVIOURS} <= set(families)
    page.locator("#queue .title").first.click()
    page.get_by_role("link", name=re.compile("^Row")).first.click()
    expect(page.locator("#shap .waterfalllayer .point").first).to_be_attached()
    expect(page.locator("#packets details").first).to_contain_text("Ether / IP")


def test_axe_finds_no_serious_fault_on_any_linked_page_in_either_theme(demo):
    page, app = demo
    with app.app_context():
        db.session.add(Sensor(name="branch", heard=now()))
        suppress(Rule(family="beaconing", reason="Known"), "ada")
        add_destination(DestinationOptions(name="Archive", kind="file", address="archive"), "ada")
    routes, faults = app.url_map.bind("localhost"), []
    waiting, found = ["/", "/sign-in", "/welcome/used"], {"dashboard.index"}
    for address in waiting:
        headers = page.request.head(address).headers
        if headers["content-type"].startswith("text/html") and "attachment" not in headers.get(
            "content-disposition", ""
        ):
            page.goto(address)
            faults += serious_faults(page)
            for link in page.locator("a[href^='/']:not([download])").evaluate_all("all => all.map(a => a.href)"):
                endpoint, _ = routes.match(urlsplit(link).path)
                if endpoint not in found:
                    found.add(endpoint)
                    waiting.append(link)
    assert not faults, "\n".join(faults)
    assert {"triage.show", "hosts.show", "flows.show", "models.show", "studies.show", "destinations.show"} <= found
