"""What pages say, where no browser is needed to see it."""

import re
import socket

import pytest
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge

from app.accounts.settings import SignInSettings
from app.charts.activity import timeline
from app.charts.datasets import round_ticks
from app.charts.training import selected_features
from app.option_fields import first_problem
from app.sensors.health import diagnose
from app.store.database import db, now
from app.store.datasets import new_dataset
from app.store.tables import Job, Sensor
from app.studies.cell_text import cell_parts
from app.studies.charts import page_chart
from app.studies.images import image
from app.web import formatting
from ml.errors import InputError
from ml.flows.dialects import describe
from ml.flows.readers import read_flows
from ml.studies.result import Axis, Estimate, bars
from tests.serving import make_app, signed_in


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return make_app(tmp_path_factory.mktemp("wording") / "data")


@pytest.fixture(scope="module")
def admin(site):
    return signed_in(site, "admin")


@pytest.mark.parametrize(("value", "shown"), [(0.99996, "0.9999"), (1.0, "1.0000"), (-0.5, "-0.5000"), (None, "–")])
def test_a_figure_shows_as_perfect_only_when_it_is(value, shown):
    assert formatting.decimal(value) == shown


def test_one_packet_is_singular():
    assert [formatting.field_value(describe("src_packets"), value) for value in (1, 2)] == ["1 packet", "2 packets"]


def test_backticks_become_code_and_all_else_stays_text():
    assert formatting.with_code("`a<b>` & <i>") == "<code>a&lt;b&gt;</code> &amp; &lt;i&gt;"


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


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_failed_sign_on_offers_both_ways_in_and_keeps_the_way_back(site, admin, closed_port, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings = SignInSettings(oidc_issuer=f"http://127.0.0.1:{closed_port}", oidc_client_id="flowglass")
    monkeypatch.setitem(site.extensions, "sign-in", settings)
    answer = site.test_client().get("/sign-in/oidc?next=/jobs")
    assert (answer.status_code, "gave no usable answer" in answer.text) == (400, True)
    assert re.findall(r'(?:action|href)="(/sign-in[^"]*)"', answer.text) == [
        "/sign-in?next=/jobs",
        "/sign-in/oidc?next=/jobs",
    ]


def test_a_destination_that_nothing_has_reached_is_not_called_active(admin, closed_port):
    form = {"name": "SIEM", "address": f"tcp://127.0.0.1:{closed_port}"}
    page = admin.post("/destinations/new/syslog", data=form, follow_redirects=True).text
    assert re.findall(r'class="tag [^>]+>(\w+)', page) == ["idle"]


@pytest.mark.parametrize(
    ("time", "duration", "answers"),
    [
        ("04/05/2019", "1", [("date_order", "day-first"), ("date_order", "month-first")]),
        ("2019/04/05", "1,028", [("decimal", "point"), ("decimal", "comma")]),
    ],
)
def test_an_ambiguous_file_is_settled_by_a_button_that_keeps_earlier_answers(
    site, admin, tmp_path, time, duration, answers
):
    (file := tmp_path / "flows.csv").write_text(
        "StartTime\tDur\tProto\tSrcAddr\tSport\tDir\tDstAddr\tDport\tState\tTotPkts\tTotBytes\tSrcBytes\n"
        f"{time} 16:23:00\t{duration}\tudp\t10.0.0.1\t4000\t<->\t10.0.0.2\t53\tCON\t2\t142\t63\n"
    )
    with pytest.raises(InputError) as refusal:
        list(read_flows([file]))
    with site.app_context():
        dataset = new_dataset("flows.csv")
        dataset.state = "uploaded"
        failure = {"state": "failed", "error": str(refusal.value), "request": {"time_zone": "Europe/Prague"}}
        db.session.flush()
        db.session.add(Job(kind="read", title="Read", user="ada", dataset_id=dataset.id, **failure))
        db.session.commit()
        address = f"/datasets/{dataset.id}"
    page = admin.get(address).text
    assert re.findall(r'<button[^>]* name="(\w+)" value="([^"]+)"', page) == answers
    assert admin.post(f"{address}/reading", data=dict(answers[:1])).status_code == 302
    with site.app_context():
        asked = db.session.scalar(db.select(Job.request).filter_by(kind="read").order_by(Job.id.desc()))
    assert asked.items() >= {answers[0], ("time_zone", "Europe/Prague")}


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({"packets": 0}, "no packet yet"),
        ({"packets": 9, "quiet": 120}, "no packet for 2"),
        ({"packets": 9}, "keeps up"),
    ],
)
def test_a_sensor_says_that_it_captures_packets_only_while_some_come(site, figures, words):
    with site.app_context():
        sensor = Sensor(id=1, name="tap", interface="tap", wanted=True, heard=now(), heartbeat=now(), health=figures)
        assert words in diagnose(sensor).sentence


@pytest.mark.parametrize(("deviation", "shown"), [(957.0, "± 960"), (12345.0, "± 12,000"), (0.000041, "± 0.000041")])
def test_a_deviation_has_no_exponent(deviation, shown):
    assert cell_parts(Estimate(value=1, deviation=deviation), "number")[1] == shown


def test_a_reports_chart_keeps_every_digit_of_a_long_condition():
    condition = "12,422 packets/s to Bwd Packets/s to 71,429 packets/s"
    assert condition.encode() in image(bars("LIME", Axis(title="Effect"), [condition], {"weight": [1.0]}), "svg")


@pytest.mark.parametrize(("kind", "named"), [("bars", False), ("stacked bars", True)])
def test_a_lone_part_of_a_stack_is_named(kind, named):
    chart = bars("Pathways", Axis(title="Share"), ["Bot"], {"missed": [1.0]}).model_copy(update={"kind": kind})
    assert (page_chart(chart).layout.showlegend, b"missed" in image(chart, "svg")) == (named, named)


def test_a_selection_names_every_feature_once_in_order():
    importances = {f"column {at}": 1 / at for at in range(1, 68)}
    charts = selected_features({"importances": importances, "kept": ["column 1"], "convergence": []})
    assert [len(chart.data[0].y) for chart in charts] == [23, 23, 21]
    assert [name for chart in charts for name in chart.data[0].y] == list(importances)
