"""The demo fills the pages, so it is also where every page is checked for accessibility."""

import re
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from app.destinations.setup import DestinationOptions, add_destination
from app.store.database import db, now
from app.store.tables import Job, Sensor
from app.suppressions.rules import SuppressionOptions, suppress
from tests.accessibility import serious_faults
from tests.pages.phone import too_wide_for_a_phone
from tests.serving import FLOWGLASS, PASSWORD, PATIENCE, admin_page, eventually, make_app, new_browser, running, serving

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "data"
    app = make_app(folder)

    def filled():
        with app.app_context():
            jobs = db.session.execute(sa.select(Job.kind, Job.state, Job.error).where(Job.kind != "explain")).all()
        assert not any(job.error for job in jobs), jobs
        # The second scoring is the last job to be asked for.
        return [job.kind for job in jobs].count("score") == 2 and all(job.state == "done" for job in jobs)

    with serving(folder, "--demo", "--no-worker") as server:
        # A worker that stayed would explain the whole queue ahead, for nobody.
        with running(FLOWGLASS, "worker", "--data-dir", str(folder)):
            eventually(filled, PATIENCE)
        with new_browser() as browser, admin_page(browser, server) as page:
            yield page, app


def test_the_demo_fills_every_page_and_is_marked_synthetic(demo):
    page, _ = demo
    for address in ("/", "/triage", "/datasets", "/models", "/studies"):
        page.goto(address)
        expect(page.locator("main")).to_contain_text("synthetic")
    page.goto("/datasets")
    page.get_by_role("link", name="labelled flows").click()
    expect(page.locator("section", has_text="Map by class").locator(".trace").first).to_be_attached()
    page.goto("/triage")
    families = page.get_by_label("Family").locator("option").all_inner_texts()
    assert {"port scan", "SYN flood", "beaconing", "lateral movement", "exfiltration"} <= set(families)
    page.locator("#queue .title").first.click()
    page.get_by_role("link", name=re.compile("^Row")).first.click()
    expect(page.locator("#shap .barlayer .point").first).to_be_attached()
    expect(page.locator("#packets details").first).to_contain_text("Ether / IP")


def test_what_was_typed_comes_back_after_a_refusal_and_after_the_session_ends(demo):
    page, _ = demo
    page.goto("/hosts")
    page.get_by_label("Home networks").fill("10.0.0.0/8\nbanana")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("home networks (item 2)")
    expect(page.get_by_label("Home networks")).to_have_value("10.0.0.0/8\nbanana")

    page.goto("/incidents/1")
    page.get_by_label("Note").fill("An hour's findings")
    page.context.clear_cookies()
    page.get_by_role("button", name="Save the note").click()
    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_label("Note")).to_have_value("An hour's findings")


def test_a_page_that_follows_the_server_says_when_it_cannot(demo):
    page, _ = demo
    page.goto("/triage")
    page.context.set_offline(True)
    expect(page.get_by_text("The server is not answering")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("The server is not answering")).to_be_hidden()


def test_every_linked_page_passes_axe_in_either_theme_and_fits_a_phone(demo):
    page, app = demo
    with app.app_context():
        db.session.add(Sensor(name="branch", heard=now()))
        suppress(SuppressionOptions(family="beaconing", reason="Known"), "ada")
        add_destination(DestinationOptions(name="Archive", kind="file", address="archive"), "ada")
    page.goto("/tokens")
    page.get_by_label("What will use it").fill("SOAR playbooks")
    page.get_by_role("button", name="Make", exact=True).click()
    expect(page.locator("#made")).to_be_visible()
    routes, faults = app.url_map.bind("localhost"), []
    waiting, found = ["/", "/sign-in", "/welcome/used"], {"dashboard.index"}
    for address in waiting:
        headers = page.request.head(address).headers
        if headers["content-type"].startswith("text/html") and "attachment" not in headers.get(
            "content-disposition", ""
        ):
            page.goto(address)
            faults += serious_faults(page) + too_wide_for_a_phone(page)
            links = page.locator("a[href^='/']:not([download])")
            for link in links.evaluate_all("all => all.map(a => a.getAttribute('href'))"):
                endpoint, _ = routes.match(urlsplit(link).path)
                if endpoint not in found:
                    found.add(endpoint)
                    waiting.append(link)
    assert not faults, "\n".join(faults)
    assert {"triage.show", "hosts.show", "flows.show", "models.show", "studies.show", "destinations.show"} <= found
