"""An analyst's questions about an alert, in a real browser on `flowglass serve`."""

import re

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from app.store.database import db
from app.store.tables import StoredExplanation
from app.triage.changes import Action, change_incidents
from tests.accessibility import serious_faults
from tests.explanations.stock import STRANGER, Stocked
from tests.serving import admin_page, eventually, make_app, new_browser, serving

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def desk(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("situations") / "data"
    stocked = Stocked(make_app(folder), files)
    with stocked.app.app_context():
        for wanted, verdict in (({"family": "SSH-Patator"}, "true positive"), ({"top_source": STRANGER}, "expected")):
            change_incidents({stocked.incident(stocked.monday, **wanted).id: 0}, Action(verdict=verdict), "bea")
    with serving(folder) as server, new_browser() as browser, admin_page(browser, server) as page:
        yield stocked, page


def test_situation_3_is_this_ssh_brute_force_real(desk):
    stocked, page = desk
    page.goto(f"/incidents/{stocked.guessing.id}")
    expect(page.locator("#reason")).to_contain_text("flows look like SSH-Patator; the strongest stands out most by")
    assert 3 <= page.locator("#reasons tbody tr").count() <= 5
    expect(page.locator("#reasons")).to_contain_text(
        re.compile(r"Nine in ten benign flows.*\d (packets|bytes|s)", re.S)
    )
    expect(page.locator("#fired")).to_contain_text(re.compile(r"trees.*threshold of 0.50.*number 1, trained", re.S))
    expect(page.locator("#earlier")).to_contain_text("true positive")

    page.get_by_role("link", name="See why the strongest one fired").click()
    expect(page.locator("#shap .barlayer .point")).to_have_count(13)
    expect(page.locator("#lime")).to_contain_text(re.compile(r"R² = 0\.[6-9]"))
    expect(page.locator("#lime .barlayer .point")).to_have_count(15)
    expect(page.locator("#consensus")).to_contain_text("SHAP and LIME agree on")
    expect(page.locator("#similar tbody tr").first).to_contain_text(re.compile("SSH-Patator.*true positive", re.S))
    page.get_by_role("button", name="Rescore").click()
    expect(page.locator("#rescored")).to_contain_text("An alert: SSH-Patator")
    page.get_by_role("button", name="Try the values that end the alert").click()
    expect(page.locator("#rescored")).to_contain_text("No alert")
    page.get_by_role("button", name="Reset", exact=True).click()
    expect(page.locator("#rescored")).to_contain_text("An alert: SSH-Patator")
    assert serious_faults(page) == []

    page.get_by_role("link", name="Back to the incident").click()
    page.get_by_role("link", name="SHAP over its flows").click()
    expect(page.locator("#shap .js-plotly-plot")).to_have_count(4)
    assert serious_faults(page) == []
    page.set_content(page.request.get(f"/incidents/{stocked.guessing.id}/report").text())
    assert serious_faults(page) == []


def test_situation_5_something_matches_no_known_family(desk):
    stocked, page = desk
    page.goto(f"/incidents/{stocked.unknown.id}")
    expect(page.locator("#reason")).to_contain_text("unusual, family unknown")
    assert "zero-day" not in page.content().lower()
    expect(page.locator("#reasons")).to_contain_text("90 s")
    expect(page.locator("#nearest")).to_contain_text(re.compile("DoS Hulk|PortScan|SSH-Patator"))
    expect(page.locator("#similar tbody tr").first).to_contain_text(re.compile(f"{STRANGER}.*expected", re.S))
    page.get_by_role("link", name="The host's timeline").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(STRANGER)


def test_a_models_page_gives_shap_for_each_family(desk):
    stocked, page = desk
    page.goto(f"/models/{stocked.model}")
    expect(page.locator("#shap-charts")).to_contain_text("TreeSHAP on 8 validation flows")
    expect(page.locator("#shap-dependence .scatterlayer .point")).to_have_count(8)
    page.locator("#shap-family").click()
    page.get_by_role("option", name="SSH-Patator").click()
    expect(page.locator("#shap-charts")).to_contain_text("TreeSHAP on 2 validation flows")
    expect(page.locator("#shap-dependence .scatterlayer .point")).to_have_count(2)


def test_the_worker_explains_the_queue_unasked(desk):
    stocked, _ = desk
    with stocked.app.app_context():
        assert eventually(lambda: db.session.scalar(sa.select(StoredExplanation.content).filter_by(method="reason")))[
            "features"
        ]
