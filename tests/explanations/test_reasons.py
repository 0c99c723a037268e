import json

import pytest
import sqlalchemy as sa

from app.explanations.reasons import reason_of, reasons_of
from app.store import files as store
from app.store.database import db
from app.store.models import delete_model
from app.store.runs import flows_at
from app.store.tables import Incident, Segment, StoredModel
from ml.explain.consensus import consensus
from ml.explain.value_formatting import format_range, format_with_unit
from tests.explanations.stock import add_run
from tests.serving import signed_in


def test_a_reason_gives_the_strongest_flows_own_values_beside_the_benign_range(stocked):
    with stocked.app.app_context():
        incident = db.session.get(Incident, stocked.guessing.id)
        reason, (flow,) = reason_of(incident), flows_at(incident.run, [incident.alerts[0][0]]).to_pylist()
        everything = db.session.scalars(sa.select(Incident)).all()
        assert reasons_of(everything) == list(map(reason_of, everything))
    assert reason.sentence.startswith(f"{incident.flows} flows look like SSH-Patator; the strongest stands out")
    assert 3 <= len(reason.features) <= 5
    assert all(cue.value == flow[f"cicids2017:{cue.name}"] and cue.benign for cue in reason.features)
    assert f"{reason.features[0].name} ({reason.features[0].shown}, " in reason.sentence
    assert reason.nearest_family is None


def test_a_behaviours_reason_is_its_counts_on_the_incident_and_on_each_flow(app, tmp_path):
    probe = {"id.orig_h": "10.0.0.9", "id.orig_p": 40_000, "id.resp_h": "10.0.1.1", "proto": "tcp", "conn_state": "S0"}
    sizes = {"history": "S", "orig_pkts": 1, "resp_pkts": 0, "orig_bytes": 0, "resp_bytes": 0, "duration": 0.0}
    lines = [probe | sizes | {"ts": 1.7e9 + port / 100, "uid": f"C{port}", "id.resp_p": port} for port in range(1, 301)]
    (tmp_path / "conn.log").write_text("\n".join(map(json.dumps, lines)))
    with app.app_context():
        run = add_run(None, tmp_path / "conn.log")
        incident = db.session.scalars(sa.select(Incident)).one()
        reason = reason_of(incident)
    assert (reason.sentence, reason.features) == (incident.evidence, [])
    assert "300" in reason.sentence
    client = signed_in(app, "viewer")
    for address in (f"/incidents/{incident.id}", f"/runs/{run.id}/flows/7", f"/incidents/{incident.id}/report"):
        assert reason.sentence in client.get(address).text


def delete_the_model(stocked):
    delete_model(db.session.get(StoredModel, stocked.model))


def lose_the_model_file(stocked):
    store.remove(name := db.session.get(StoredModel, stocked.model).file)
    db.session.get(StoredModel, stocked.model).file = f"{name}.lost"
    db.session.commit()


def expire_the_flows(stocked):
    db.session.execute(sa.delete(Segment))
    db.session.commit()


@pytest.mark.parametrize("mishap", [delete_the_model, lose_the_model_file, expire_the_flows])
def test_an_alert_that_cannot_be_explained_is_still_shown_and_reported(stocked, mishap):
    with stocked.app.app_context():
        mishap(stocked)
    client, sentence = signed_in(stocked.app, "viewer"), f"{stocked.guessing.flows} flows look like SSH-Patator."
    assert sentence in client.get(f"/incidents/{stocked.guessing.id}").text
    assert sentence in client.get(f"/incidents/{stocked.guessing.id}/report").text
    if mishap is not expire_the_flows:
        assert "This flow looks like SSH-Patator." in client.get(stocked.flow).text


def test_times_take_a_readable_unit_and_a_range_says_its_unit_once():
    assert [format_with_unit(value, "µs") for value in (0, 640, 1500, 12e6, None)] == [
        "0 µs",
        "640 µs",
        "1.5 ms",
        "12 s",
        "missing",
    ]
    assert (format_range(0, 2664, "bytes"), format_range(3, 9e7, "µs"), format_range(1, 1, "packets")) == (
        "0 to 2,664 bytes",
        "3 µs to 90 s",
        "1 packet",
    )


def test_agreement_is_claimed_only_for_features_in_every_top_five():
    shap, lime = dict(zip("abcdefg", range(7, 0, -1), strict=True)), {"g": 9, "b": -8, "a": 0}
    assert consensus({"SHAP": shap, "LIME": lime}).sentence == "SHAP and LIME agree on b."
    assert (
        consensus({"SHAP": shap, "LIME": {"g": 1}}).sentence == "SHAP and LIME share none of their top five features."
    )
    three = consensus({"SHAP": shap, "LIME": lime, "attention": {"a": 1}})
    assert three.sentence == "SHAP and LIME agree on b. No feature is in the top five of all 3 methods."
    assert three.ranks["b"] == [2, 2, None]
