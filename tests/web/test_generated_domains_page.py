"""The page of the network that scores domain names."""

from bs4 import BeautifulSoup

from ml.detection.generated_names.scoring import evaluation
from tests.serving import signed_in


def test_the_page_shows_the_shipped_figures_and_attention_over_a_name(app):
    viewer = signed_in(app, "viewer")
    assert "/models/generated-domains" in viewer.get("/models").text
    names = ["WWW.xkqjzvwpthrbn.com", "<b>junk</b>"]
    page = BeautifulSoup(viewer.get("/models/generated-domains", query_string={"name": names}).text, "html.parser")
    recall = float(page.select_one(".tile strong").text.rstrip("%")) / 100
    assert abs(recall - evaluation()["test"]["network"]["found"]["0.01"]) < 0.001
    assert len(page.select("[data-figure]")) == 5
    odd, junk = page.select("#attended li")
    assert odd.span.text == "xkqjzvwpthrbn.com" and len(odd.select("[title]")) == 13
    assert float(odd.select_one(".number").text) > 0.98
    assert junk.span.text == "<b>junk</b>"
