"""What pages say, where no browser is needed to see it."""

import re

import pytest
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge

from app import wording
from app.charts.activity import timeline
from app.charts.datasets import round_ticks
from app.fields import first_problem
from ml.flows.dialects import describe
from tests.serving import make_app, signed_in


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return make_app(tmp_path_factory.mktemp("wording") / "data")


@pytest.fixture(scope="module")
def admin(site):
    return signed_in(site, "admin")


@pytest.mark.parametrize(("value", "shown"), [(0.99996, "0.9999"), (1.0, "1.0000"), (-0.5, "-0.5000"), (None, "–")])
def test_a_figure_shows_as_perfect_only_when_it_is(value, shown):
    assert wording.decimal(value) == shown


def test_one_packet_is_singular():
    assert [wording.field_value(describe("src_packets"), value) for value in (1, 2)] == ["1 packet", "2 packets"]


def test_backticks_become_code_and_all_else_stays_text():
    assert wording.with_code("`a<b>` & <i>") == "<code>a&lt;b&gt;</code> &amp; &lt;i&gt;"


def test_a_histogram_is_marked_at_round_values_where_their_bins_begin():
    assert round_ticks([0, 3.2, 10, 31.6, 100, 316.2, 1000]) == {-0.5: "0", 1.5: "10", 3.5: "100", 5.5: "1k"}


@pytest.mark.parametrize(("step", "title"), [(1, "second"), (3_600, "hour"), (300, "5 min")])
def test_a_timeline_names_its_step_and_counts_in_whole_numbers(step, title):
    axis = timeline({"scan": {0: 1, step: 2}}, step, 200).layout.yaxis
    assert (axis.title.text, axis.dtick) == (f"Flows per {title}", 1)


def test_a_wrong_item_of_a_list_is_counted_from_one():
    class Ports(BaseModel):
        ports: list[int]

    with pytest.raises(ValidationError) as raised:
        Ports(ports=["x"])
    assert first_problem(raised.value).startswith("Check ports (item 1): it should be")


def test_a_refused_form_names_the_field_by_its_label_and_marks_it_alone(admin):
    page = admin.post("/behaviours", data={"port_scan.failed_share": "2"}).text
    assert "Check failed share: it should be" in page
    assert re.findall(r'is-invalid" id="([^"]+)"', page) == ["port_scan.failed_share"]


@pytest.mark.parametrize(
    ("address", "link"),
    [("/account", "/account"), ("/audit", "/audit"), ("/api/docs", "/tokens"), ("/runs/1/flows/0", "/flows")],
)
def test_the_side_marks_the_one_link_that_a_page_belongs_under(admin, address, link):
    assert re.findall(r'href="([^"]+)" aria-current=page', admin.get(address).text) == [link]


def test_a_wrong_search_is_told_once(admin):
    assert admin.get("/flows?address=zz").text.count("Check address") == 1


def test_a_form_sent_after_the_session_ended_leads_to_signing_in_and_back(site):
    answer = site.test_client().post("/incidents/1", headers={"Referer": "http://localhost/incidents/1"})
    assert answer.status_code == 401
    assert 'href="/sign-in?next=/incidents/1"' in answer.text


def test_a_stale_form_says_why_it_may_have_gone_stale(site):
    answer = site.test_client().post("/sign-in", headers={})
    assert answer.status_code == 400
    assert "earlier session" in answer.text


def test_a_refusal_for_size_keeps_its_own_advice(admin):
    stock = admin.post("/hosts", data={"networks": "x" * (5 << 20)})
    assert (stock.status_code, "nothing was changed" in stock.json["error"]) == (413, True)
    with admin.application.test_request_context("/api/v1/flows"):
        answer, _ = admin.application.handle_http_exception(RequestEntityTooLarge("Send smaller batches."))
    assert answer.json == {"error": "Send smaller batches."}
