"""The main job in a real browser, on `flowglass serve` with its worker."""

import re

from playwright.sync_api import expect

from tests.conftest import REFERENCE
from tests.serving import PATIENCE
from tests.synthetic import write_cicids


def upload(page, path):
    page.set_input_files("input[type=file]", path)
    expect(page.get_by_role("heading", name="Class balance")).to_be_visible()
    # The demo's test looks at a profile, and this one need not share its cores with the making of two more.
    token = page.locator("meta[name=csrf-token]").get_attribute("content")
    for address in page.locator("#jobs form").evaluate_all("forms => forms.map(form => form.action)"):
        page.request.post(address, headers={"X-CSRFToken": token})
    expect(page.locator("[data-live]")).to_have_count(0)


def press(page, name, role="link"):
    page.get_by_role(role, name=name, exact=True).click(timeout=PATIENCE * 1000)


def test_an_analyst_uploads_trains_studies_scores_and_learns_why(page, tmp_path):
    if REFERENCE.is_dir():
        train, test = (REFERENCE / "cicids2017" / name for name in ("train.csv.gz", "test.csv.gz"))
    else:
        train, test = write_cicids(tmp_path / "train.csv.gz", 4000, 1), write_cicids(tmp_path / "test.csv.gz", 1000, 2)
    expect(page.get_by_text("Nothing has been scored yet")).to_be_visible()

    upload(page, train)
    press(page, "Train")
    page.get_by_role("radio", name=re.compile("^hybrid")).check()
    page.get_by_text("More options").click()
    page.get_by_label("Most epochs").fill("3")
    page.get_by_label("Sample").fill("5000")
    press(page, "Start training", "button")
    expect(page.get_by_role("heading", name="Loss: classifier")).to_be_visible()
    press(page, "Open the model")

    expect(page.locator("#origin")).to_contain_text("held out from every fitted step")
    for title in ("ROC", "Precision and recall", "Which pathway", "Attention", "SHAP summary", "Selected", "Training"):
        expect(page.locator("section", has=page.locator("h2", has_text=title)).locator(".trace").first).to_be_attached()
    narrow = page.locator("#confusion .js-plotly-plot").element_handle()
    page.locator("#view").click()
    page.get_by_role("option", name="Multiclass").click()
    expect(page.locator("#confusion")).to_contain_text("SSH-Patator")
    # Only the real flows have enough classes to widen the chart.
    if REFERENCE.is_dir():
        assert not narrow.is_visible(), "a chart that is kept is first drawn at its old width"
    expect(page.locator("#confusion .dash-graph--pending")).to_have_count(0)
    corner = page.locator("#confusion .heatmap-label text").first
    count = corner.text_content()
    corner.click(force=True)
    expect(page.locator("#found")).to_contain_text(f"{count} of ")
    page.go_back()
    expect(page.locator("#confusion")).to_contain_text("SSH-Patator")

    press(page, "Datasets")
    upload(page, test)
    press(page, "Score")
    press(page, "Start scoring", "button")
    expect(page.get_by_role("link", name="Triage the incidents")).to_be_visible()
    press(page, "Dashboard")
    page.locator("section", has_text="Top families").get_by_role("link").first.click()
    page.wait_for_url(re.compile(r"/triage\?family="))
    page.locator("#queue .title").first.click()
    expect(page.locator("#reasons tbody tr").nth(2)).to_be_visible()
    press(page, "See why the strongest one fired")
    expect(page.locator("#decision")).to_contain_text("against a threshold of 0.50")
    expect(page.locator("#shap .barlayer .point")).to_have_count(13)
    expect(page.locator("#lime")).to_contain_text("R² =")

    press(page, "Back to the incident")
    page.get_by_label("Note").fill("Confirmed on the server.")
    press(page, "True positive", "button")
    expect(page.get_by_text("Recorded a verdict: true positive")).to_be_visible()
