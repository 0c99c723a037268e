import re

from playwright.sync_api import expect

from ml.behaviours.registry import BEHAVIOURS
from tests.serving import admin_page, serving


def test_the_demo_fills_every_page_and_is_marked_synthetic(browser, tmp_path):
    with serving(tmp_path / "data", "--demo") as server, admin_page(browser, server) as page:
        page.goto("/jobs")
        # The second scoring is the last job to be asked for.
        expect(page.get_by_role("link", name=re.compile("^Score"))).to_have_count(2, timeout=180_000)
        expect(page.locator(".tag:not(.done)")).to_have_count(0)

        for address in ("/", "/triage", "/datasets", "/models", "/studies"):
            page.goto(address)
            expect(page.locator("main")).to_contain_text("synthetic")
        page.goto("/triage")
        families = page.get_by_label("Family").locator("option").all_inner_texts()
        assert {behaviour.kind.family for behaviour in BEHAVIOURS} <= set(families)
        page.locator("#queue tbody a").first.click()
        page.get_by_role("link", name=re.compile("^Row")).first.click()
        expect(page.locator("#shap .waterfalllayer .point").first).to_be_attached()
        expect(page.locator("#packets details").first).to_contain_text("Ether / IP")
