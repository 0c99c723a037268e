"""A job that other workers help with has the result that it has alone."""

from contextlib import suppress

import pandas as pd
import pytest
import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from app.store.tables.jobs import Piece
from ml.flows.readers.formats import parquet
from ml.studies.result import StudyReport
from tests.desk import Desk
from tests.operations.by_hand import attempt_at, begin, finish, work
from tests.serving import make_app, signed_in
from tests.synthetic import cicids_frame
from worker import fanning
from worker.jobs import score, study
from worker.pieces import Pieces, Superseded, drop_claims

FLOWS = 900


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Dataset 1 has hosts and times, and dataset 2 is unlike it. Model 1, of the first, reads host context."""
    folder = tmp_path_factory.mktemp("fanning")
    app = make_app(folder / "data", "folder")
    desk = Desk(app, signed_in(app, "analyst"), folder)
    frame = cicids_frame(FLOWS)
    frame["Source IP"], frame["Destination IP"] = "10.0.0.1", [f"10.0.1.{row % 200}" for row in range(FLOWS)]
    frame["Timestamp"] = pd.date_range("2017-07-21 09:00", periods=FLOWS, freq="s")
    strange = frame.assign(**{name: frame[name] * 1000 for name in frame.columns if "Length" in name})
    for flows in (frame, strange):
        flows.to_csv(folder / "flows.csv", index=False)
        desk.send(folder / "flows.csv")
        work(app, "read")
    desk.start("/models/train", dataset=1, recipe="trees", features="native+context")
    work(app, "train")
    with app.app_context():
        db.session.execute(sa.text("UPDATE jobs SET state = 'cancelled' WHERE state = 'queued'"))
        db.session.commit()
    return desk


def help_with(job, kind, monkeypatch, takes, dies_at=None):
    """Be a helper that gets some of the pieces, by their places, and then is gone."""
    claim, seen = Pieces.claim, []

    def claim_some(pieces, name):
        seen.append(name)
        won = len(seen) in (*takes, dies_at) and claim(pieces, name)
        if len(seen) == dies_at:
            raise Superseded
        return won

    with monkeypatch.context() as patch, suppress(Superseded):
        patch.setattr(Pieces, "claim", claim_some)
        kind.assist(attempt_at(job, "helper"))


def scored(job):
    run = db.session.get(Run, job.result["run"])
    incidents = sa.select(Incident.title, Incident.flows, Incident.members).filter_by(run_id=run.id)
    return flows_at(run, range(FLOWS)), db.session.execute(incidents.order_by(Incident.id)).all(), job.result["warning"]


@pytest.mark.parametrize("dataset", [1, 2])
def test_scoring_with_a_helper_that_dies_equals_scoring_alone(desk, monkeypatch, dataset):
    monkeypatch.setattr(parquet, "_CELLS_PER_BATCH", 10_000)
    desk.start("/models/score", dataset=dataset, model=1)
    alone = work(desk.app, "score")

    def notice_the_death(seconds):
        drop_claims(Piece.helper == "helper")
        db.session.commit()

    monkeypatch.setattr(score, "LEAST_SHARED_FLOWS", 1)
    monkeypatch.setattr(score, "living_workers", lambda: 2)
    monkeypatch.setattr(fanning, "MOST_AHEAD", 2)
    desk.start("/models/score", dataset=dataset, model=1)
    with desk.app.app_context():
        help_with(job := begin("score"), score, monkeypatch, takes=(1, 3, 4), dies_at=5)
        monkeypatch.setattr(fanning.time, "sleep", notice_the_death)
        assert "other workers: 3." in finish(job).log
        assert scored(job) == scored(alone) and scored(job)[1]
        assert bool(job.result["warning"]) == (dataset == 2)


def test_a_study_whose_folds_are_shared_equals_one_run_alone(desk, monkeypatch):
    def folds(job):
        result = StudyReport.model_validate_json(files.read(job.result["file"]))
        return next(item for item in result.items if item.title == "Every fold")

    form = {"study": "compare", "recipes": "trees", "baselines": "random-forest", "folds": 2, "features": "core"}
    desk.client.post("/studies", data={"dataset": 1, **form})
    alone = work(desk.app, "study")
    desk.client.post("/studies", data={"dataset": 1, **form})
    with desk.app.app_context():
        help_with(job := begin("study"), study, monkeypatch, takes=(2, 3))
        assert finish(job).log.count("kept from an earlier run") == 2
        assert folds(job) == folds(alone)
