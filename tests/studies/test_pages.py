import io
import zipfile
from importlib import import_module

import pytest
import sqlalchemy as sa

from app.store.database import db
from app.store.tables import Job
from ml.explain import summaries
from ml.studies import STUDIES, trials
from tests.serving import signed_in
from worker.attempt import Attempt

COMPARISON = {"study": "compare", "recipes": "trees", "baselines": "random-forest", "folds": 2, "features": "core"}


def work(app, kind):
    """Run the newest job of a kind in this process, and return its id."""
    with app.app_context():
        job = db.session.scalar(sa.select(Job).filter_by(kind=kind).order_by(Job.id.desc()))
        job.state, job.attempt, job.started = "running", 1, job.created
        db.session.commit()
        attempt = Attempt(job, 1)
        attempt.scratch.mkdir(parents=True)
        import_module(f"worker.jobs.{kind}").run(attempt)
        return job.id


@pytest.fixture
def analyst(app, flows):
    """A client who has uploaded the flows as dataset 1."""
    client = signed_in(app, "analyst")
    steps = client.post("/datasets", data={"name": "<b>lab</b>"}).json
    client.put(steps["files"], query_string={"name": flows.name}, data=flows.read_bytes())
    client.post(steps["finish"])
    work(app, "read")
    return client


def test_a_cancelled_study_goes_on_when_run_again_and_exports(app, analyst, monkeypatch):
    stopped = analyst.post("/studies", data={"dataset": 1, **COMPARISON}).location
    original = trials._trial

    def first_fold_only(examples, split, variant, fold, progress):
        if fold:
            raise KeyboardInterrupt
        return original(examples, split, variant, fold, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trials, "_trial", first_fold_only)
        work(app, "study")
    analyst.post(f"{stopped}/cancel")
    analyst.post(f"{stopped}/again")
    job = work(app, "study")
    assert analyst.get(f"/jobs/{job}").text.count("kept from an earlier run") == 2

    viewer = signed_in(app, "viewer")
    page = viewer.get(f"/studies/{job}").text
    assert "Paired differences" in page and "&lt;b&gt;lab" in page and "<b>lab" not in page
    archive = zipfile.ZipFile(io.BytesIO(viewer.get(f"/studies/{job}/all.zip").data))
    assert archive.read(f"study-{job}/01-scores.csv") == viewer.get(f"/studies/{job}/01-scores.csv").data
    assert viewer.get(f"/studies/{job}/01-scores.png").status_code == 404
    assert viewer.get("/studies/1").status_code == 404
    assert viewer.post("/studies", data={"dataset": 1, **COMPARISON}).status_code == 403


def test_every_study_has_a_form_and_a_refused_one_says_why(analyst):
    for name, study in STUDIES.items():
        page = analyst.get("/studies", query_string={"study": name}).text
        assert all(f'name="{field}"' in page for field in study.fields)
    for form, sentence in (({"folds": 0}, "Check folds"), ({"study": "packet-loss"}, "benign or attack")):
        refused = analyst.post("/studies", data={"dataset": 1, **COMPARISON, **form})
        assert refused.status_code == 400 and sentence in refused.text


def test_comparing_models_says_when_their_flows_differ(app, analyst, monkeypatch):
    monkeypatch.setattr(summaries, "EXPLAINED_FLOWS", 2)
    for choices in ({}, {"false_alarms": 0.05}, {"seed": 1}):
        analyst.post("/models/train", data={"dataset": 1, "recipe": "trees", "features": "core", **choices})
        work(app, "train")
    assert "the same flows: the test part" in analyst.get("/studies/compare?model=1&model=2").text
    assert "come from different flows" in analyst.get("/studies/compare?model=1&model=3").text
    for model in (1, 3):
        analyst.post(f"/models/{model}/evaluate", data={"dataset": 1})
        work(app, "evaluate")
    page = analyst.get("/studies/compare?model=1&model=3").text
    assert "the same flows: all labelled flows" in page and "which flatters it" in page
    assert "(#3)" in analyst.get("/studies/compare?model=1&model=3&export=02-size-and-speed.csv").text
    assert analyst.get("/studies/compare?model=1&model=99").status_code == 404
