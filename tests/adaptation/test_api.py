"""The learning jobs, asked for through the API and run by a real worker, beside a sensor that is running."""

import csv
import io

import pyarrow.parquet as pq
import pytest

from app.store.runs import flows_at
from app.store.tables import Incident, Run
from ml.adaptation.sampling import unlabelled
from tests.adaptation.office import add_dataset, lab_model
from tests.adaptation.site import flows
from tests.desk import new_desk
from tests.serving import eventually

SITE = flows(1, video=900, shell=60)
BACKUP = "10.0.1.1"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Model 1 was trained on dataset 1, the lab. Dataset 2 is a site with other traffic and an attack of its own."""
    with new_desk(tmp_path_factory.mktemp("api")) as opened:
        with opened.app.app_context():
            lab_model()
            add_dataset("the site", SITE)
        yield opened


def call(desk, method, address, **body):
    answer = desk.client.open(f"/api/v1{address}", method=method, json=None if method == "GET" else body)
    assert answer.status_code < 300, answer.text
    return answer.get_json(silent=True)


def result(desk, address, **body):
    job = desk.ended(call(desk, "POST", address, **body)["id"])
    assert job.state == "done", job.error
    return job.result


def compared(desk, *models):
    """What the comparison says of its flows, and each model's row of scores."""
    found = call(desk, "GET", "/comparison?" + "&".join(f"model={model}" for model in models))["result"]
    scores = found["items"][0]
    titles = [title for title, _ in scores["columns"]]
    return found["protocol"][0], *(dict(zip(titles, row, strict=True)) for row in scores["rows"])


def pushed(desk, table):
    """The id of the model that scored these flows on the sensor, and how many of the backups alerted."""
    before = sum(run.flows for run in desk.rows(Run, kind="sensor"))
    pq.write_table(unlabelled(table), file := io.BytesIO())
    sent = desk.client.post("/api/v1/sensors/edge/flows", data=file.getvalue(), mimetype="application/octet-stream")
    assert sent.status_code == 202, sent.text
    eventually(lambda: sum(run.flows for run in desk.rows(Run, kind="sensor")) == before + len(table))
    run = max(desk.rows(Run, kind="sensor"), key=lambda run: run.id)
    with desk.app.app_context():
        scored = flows_at(run, range(run.flows - len(table), run.flows)).to_pylist()
    return run.model_id, sum(flow["alert"] for flow in scored if flow["src_ip"] == BACKUP)


def test_a_recalibrated_model_and_its_parent_are_compared_on_the_sites_flows(desk):
    model = result(desk, "/models/1/recalibrate", traffic={"source": "dataset-2"})["model"]
    said, parent, child = compared(desk, 1, model)
    assert "the same flows: ordinary flows of the site" in said
    assert parent["Test flows"] == child["Test flows"] == 135
    assert parent["Attacks flagged"] is child["Attacks flagged"] is None
    assert child["Benign flagged"] < 0.05
    assert "ordinary flows of the site" in desk.text(f"/studies/compare?model=1&model={model}")


def test_a_baseline_is_learnt_and_is_not_said_to_share_another_models_flows(desk):
    model = result(desk, "/models/baseline", traffic={"source": "dataset-2"})["model"]
    assert sum(call(desk, "GET", f"/models/{model}")["manifest"]["split"].values()) == 900
    assert "come from different flows" in compared(desk, 1, model)[0]


@pytest.mark.long
def test_a_taught_model_is_compared_with_what_its_parent_makes_of_the_same_labels(desk):
    model = result(desk, "/models/1/learn", traffic={"source": "dataset-2"})["model"]
    said, child, parent = compared(desk, model, 1)
    assert "the same flows" in said
    assert parent["Test flows"] == child["Test flows"] == len(SITE)
    assert child["Attacks flagged"] > 0.9

    run = result(desk, "/models/1/evaluate", dataset=2)["evaluation"]
    measured = desk.rows(Run, id=run)[0].evaluation["binary"]["metrics"]
    assert (parent["Attacks flagged"], parent["Benign flagged"]) == (
        measured["recall"],
        measured["false_positive_rate"],
    )


@pytest.mark.long
def test_labels_outlive_their_model_and_are_downloaded_or_taught_to_another(desk):
    copy = result(desk, "/models/1/budget", false_alarms=0.02)["model"]
    assert call(desk, "GET", "/models/active")["id"] == copy
    assert "the same flows: the test part of the lab" in compared(desk, 1, copy)[0]
    made = result(desk, f"/models/{copy}/labellings", traffic={"source": "dataset-2"}, options={"count": 40})
    address = f"/labellings/{made['labelling']}"
    proposed = {each["position"]: each["columns"]["row"] for each in call(desk, "GET", f"{address}/flows")["items"]}
    truth = {row: SITE["label"][row].as_py() for row in proposed.values()}
    call(
        desk,
        "PATCH",
        f"{address}/flows",
        labels=[{"position": at, "label": truth[row]} for at, row in proposed.items()],
    )
    assert f"keeps the {len(truth)} labels" in desk.text(f"/models/{copy}")
    call(desk, "DELETE", f"/models/{copy}")

    lines = csv.DictReader(io.StringIO(desk.text(f"/api/v1{address}/file")))
    assert {int(line["row"]): line["label"] for line in lines} == truth
    assert "choose another" in desk.client.post(f"/api/v1{address}/learn", json={}).json["error"]
    taught = call(desk, "GET", f"/models/{result(desk, f'{address}/learn', model=1)['model']}")
    assert taught["parent_id"] == 1
    assert f"Learnt from {len(truth)} labelled flows" in taught["manifest"]["adapted"][0]


@pytest.mark.long
def test_a_running_sensor_takes_up_a_promoted_candidate_and_then_its_rollback(desk):
    assert pushed(desk, flows(1, ago=2, web=500, backup=100)) == (1, 100)
    (incident,) = eventually(lambda: desk.rows(Incident, top_source=BACKUP))
    call(desk, "POST", f"/incidents/{incident.id}/changes", revision=incident.revision, verdict="false positive")
    candidate = result(desk, "/models/1/candidates")["model"]
    said, parent, child = compared(desk, 1, candidate)
    assert "the same flows: the test part of the lab" in said
    assert parent["Test flows"] == child["Test flows"]
    assert call(desk, "GET", f"/models/{candidate}/comparison")["replays"][0]["flows"] == 600

    promotion = call(desk, "POST", f"/models/{candidate}/promote")
    eventually(lambda: desk.rows(Run, kind="sensor", model_id=candidate))
    model, alerts = pushed(desk, flows(2, ago=1, web=500, backup=100))
    assert model == candidate
    assert alerts < 25

    call(desk, "POST", f"/promotions/{promotion['id']}/roll-back")
    eventually(lambda: len(desk.rows(Run, kind="sensor", model_id=1)) == 2)
    assert pushed(desk, flows(3, web=500, backup=100)) == (1, 100)
