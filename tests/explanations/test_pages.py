import csv
import io
import json
import re

import pytest

from app.charts.explanations import SummaryCharts
from app.explanations.flows import stored_flow
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Run
from app.triage.changes import Action, change_incidents
from tests.explanations.stock import Stocked
from tests.serving import make_app, signed_in


@pytest.fixture(scope="module")
def stocked(files, tmp_path_factory):
    return Stocked(make_app(tmp_path_factory.mktemp("pages") / "data"), files)


@pytest.fixture(scope="module")
def client(stocked):
    return signed_in(stocked.app, "analyst")


def test_an_incidents_report_is_one_file_with_all_that_the_next_tier_needs(stocked, client):
    note = "Seen in auth.log <script>alert(1)</script>"
    with stocked.app.app_context():
        change_incidents({stocked.guessing.id: 0}, Action(action="escalate", owner="analyst", note=note), "analyst")
        (flow,) = flows_at(db.session.get(Run, stocked.run), [stocked.guessing.alerts[0][0]]).to_pylist()
    answer = client.get(f"/incidents/{stocked.guessing.id}/report")
    assert "attachment" in answer.headers["Content-Disposition"]
    for expected in (
        "flows look like SSH-Patator",
        "Consistent with T1110.001 Password Guessing",
        "escalated to analyst",
        "Seen in auth.log &lt;script&gt;",
        flow["community_id"],
        *(f"<h2>{title}</h2>" for title in ("SHAP summary", "SHAP", "LIME", "Nearest benign flow")),
    ):
        assert expected in answer.text
    assert set(re.findall(r'(?:src|href)="(\w*)', answer.text)) == {"data"}
    assert "<script" not in answer.text


def test_a_flows_exports_hold_every_weight_and_a_chart(stocked, client):
    rows = list(csv.DictReader(io.StringIO(client.get(f"{stocked.flow}/report/shap-values.csv").text)))
    with stocked.app.app_context():
        shap = stored_flow(stocked.run, stocked.guessing.alerts[0][0]).explanation("shap")
    assert sum(float(row["Weight"]) for row in rows) == pytest.approx(shap["output"] - shap["base"], abs=1e-3)
    assert client.get(f"{stocked.flow}/report/shap.png").data.startswith(b"\x89PNG")
    assert client.get(f"{stocked.flow}/report/nothing.csv").status_code == 404


def test_any_pathway_can_be_explained_and_no_other(stocked, client):
    assert "KernelSHAP of the novelty pathway" in client.get(f"{stocked.flow}/shap?pathway=novelty").text
    refused = client.get(f"{stocked.flow}/shap?pathway=oracle")
    assert (refused.status_code, "trees, novelty" in refused.text) == (400, True)
    assert "reads flows alone" in client.post(f"{stocked.flow}/gradients").json["error"]


@pytest.mark.parametrize(
    ("edit", "status", "expected"),
    [
        ({}, 200, "SSH-Patator"),
        ({"cicids2017:Idle Max": ""}, 200, "SSH-Patator"),
        ({"cicids2017:Idle Max": "1e300"}, 200, "An alert"),
        *(({"cicids2017:Idle Max": text}, 400, "Idle Max must be a number") for text in ("long", "nan", "inf")),
        ({"colour": "3"}, 400, "does not read a column"),
    ],
)
def test_the_editor_rescores_what_it_can_and_says_what_it_cannot(stocked, client, edit, status, expected):
    answer = client.post(f"{stocked.flow}/what-if", data=edit)
    assert (answer.status_code, expected in answer.text) == (status, True)


def test_a_flow_without_an_alert_is_explained_too(stocked, client):
    with stocked.app.app_context():
        row = flows_at(db.session.get(Run, stocked.run), range(20))["alert"].to_pylist().index(False)
    address = f"/runs/{stocked.run}/flows/{row}"
    assert "This flow raised no alert" in client.get(address).text
    assert "would raise no alert" not in client.get(f"{address}/what-if").text
    assert {client.get(f"{address}/{part}").status_code for part in ("shap", "lime", "consensus", "similar")} == {200}


def test_the_summary_of_a_first_release_model_is_drawn_from_its_ranks():
    old = {"pathway": "trees", "scale": "log-odds", "weights": [[1, -3], [0, 2]], "ranks": [[0.75, 0.25], [0.25, 0.75]]}
    plots = SummaryCharts(
        old, [{"column": "table:<b>size", "categories": None}, {"column": "table:gap", "categories": None}]
    )
    assert json.loads(plots.bars().to_json())["data"][0]["y"] == ["gap", "&lt;b&gt;size"]
    assert len(plots.beeswarm().data[0].x) == 4
    assert list(plots.dependence(1).data[0].x) == [0.25, 0.75]
