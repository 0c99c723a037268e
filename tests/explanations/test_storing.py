from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.explanations import precompute
from app.explanations.reasons import reason_of
from app.store.database import db
from app.store.models import delete_model
from app.store.tables import Incident, IncidentSummary, Job, StoredExplanation, StoredModel
from tests.serving import signed_in
from worker.attempt import Attempt
from worker.jobs import explain


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(precompute, "SETTLING", timedelta(0))
    monkeypatch.setattr(precompute, "PAUSE", timedelta(0))


def work_ahead():
    """Do the periodic check twice, and then the job that it asks for, if any, as a worker would."""
    precompute.explain_ahead()
    precompute.explain_ahead()
    if job := db.session.scalars(sa.select(Job).filter_by(state="queued")).one_or_none():
        job.state = "running"
        db.session.commit()
        explain.run(Attempt(job, job.attempt))
        db.session.refresh(job)
    return job


def only_queued(incident):
    db.session.execute(sa.update(Incident).where(Incident.id != incident.id).values(state="closed"))
    db.session.commit()


def test_only_the_top_of_the_queue_is_explained_ahead(stocked, monkeypatch):
    monkeypatch.setattr(precompute, "TOP", 1)
    with stocked.app.app_context():
        db.session.get(Incident, stocked.guessing.id).flows = 1000
        db.session.execute(sa.update(Incident).values(priority=1))
        db.session.commit()
        assert work_ahead().state == "done"
        assert work_ahead() is None
        kept = db.session.execute(
            sa.select(StoredExplanation.run_id, StoredExplanation.row, StoredExplanation.method)
        ).all()
        (summary,) = db.session.scalars(sa.select(IncidentSummary)).all()
        only_queued(stocked.unknown)
        assert [work_ahead()] == db.session.scalars(sa.select(Job)).all()
    assert sorted(kept) == [
        (stocked.run, stocked.guessing.alerts[0][0], method) for method in ("lime", "reason", "shap")
    ]
    assert (summary.incident_id, set(summary.content["families"])) == (stocked.guessing.id, {"SSH-Patator"})


def test_what_was_explained_ahead_outlives_the_model(stocked):
    with stocked.app.app_context():
        only_queued(stocked.guessing)
        before = reason_of(db.session.get(Incident, stocked.guessing.id))
        work_ahead()
        delete_model(db.session.get(StoredModel, stocked.model))
    with stocked.app.app_context():
        assert reason_of(db.session.get(Incident, stocked.guessing.id)) == before
    client = signed_in(stocked.app, "viewer")
    assert 'id="shap"' in client.get(stocked.flow).text
    assert "TreeSHAP" in client.get(f"{stocked.flow}/shap").text
    assert "TreeSHAP" in client.get(f"/incidents/{stocked.guessing.id}/shap/charts").text


def test_an_incident_that_fails_is_not_tried_again_and_again(stocked):
    with stocked.app.app_context():
        db.session.get(StoredModel, stocked.model).file += ".lost"
        only_queued(stocked.guessing)
        assert f"Incident {stocked.guessing.id} was not explained" in work_ahead().log
        assert work_ahead() is None
        assert db.session.get(Incident, stocked.guessing.id).state == "open"


def test_what_the_first_release_stored_is_worked_out_again(stocked):
    key = {"run_id": stocked.run, "row": stocked.guessing.alerts[0][0], "method": "lime"}
    with stocked.app.app_context():
        db.session.add(StoredExplanation(**key, content={"fit": 0.13, "features": []}))
        db.session.commit()
    page = signed_in(stocked.app, "viewer").get(f"{stocked.flow}/lime").text
    with stocked.app.app_context():
        content = db.session.get(StoredExplanation, key).content
    assert len(content["features"]) == 15
    assert f"R² = {content['fit']:.2f}" in page


def test_a_poor_fit_is_said_in_place_of_a_ranking(stocked):
    client = signed_in(stocked.app, "viewer")
    assert "data-figure" in client.get(f"{stocked.flow}/lime").text
    with stocked.app.app_context():
        kept = db.session.scalars(sa.select(StoredExplanation)).one()
        kept.content = kept.content | {"fit": 0.2}
        db.session.commit()
    page = client.get(f"{stocked.flow}/lime").text
    assert "That is poor" in page
    assert "data-figure" not in page
    assert "Only SHAP ranks" in client.get(f"{stocked.flow}/consensus").text
    assert "too poor to rank" in client.get(f"{stocked.flow}/report/lime.csv").text
