"""A job whose pieces run as tasks of their own has the result that it has alone."""

from datetime import timedelta

import pandas as pd
import pytest
import sqlalchemy as sa

from app.store import files
from app.store.database import db, now
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from app.store.tables.jobs import Piece
from ml.flows.readers.formats import parquet
from ml.studies.result import StudyReport
from tests.desk import Desk
from tests.operations.by_hand import attempt_at, begin, finish, work
from tests.serving import FLOWGLASS, eventually, make_app, running, signed_in
from tests.synthetic import cicids_frame
from worker import pieces, split_scoring
from worker.jobs import score, study

FLOWS = 900


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Dataset 1 has hosts and times, and dataset 2 is unlike it. Model 1, of the first, reads host context."""
    folder = tmp_path_factory.mktemp("pieces")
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


def scored(job):
    run = db.session.get(Run, job.result["run"])
    incidents = sa.select(Incident.title, Incident.flows, Incident.members).filter_by(run_id=run.id)
    return flows_at(run, range(FLOWS)), db.session.execute(incidents.order_by(Incident.id)).all(), job.result["warning"]


@pytest.mark.parametrize("dataset", [1, 2])
def test_scoring_with_pieces_done_elsewhere_and_one_whose_worker_dies_equals_scoring_alone(desk, monkeypatch, dataset):
    monkeypatch.setattr(parquet, "_CELLS_PER_BATCH", 10_000)
    desk.start("/models/score", dataset=dataset, model=1)
    alone = work(desk.app, "score")

    def set_piece(name, **values):
        db.session.execute(sa.update(Piece).filter_by(job_id=job.id, name=name).values(**values))
        db.session.commit()

    def gather(attempt, names):
        """Three pieces are done elsewhere. The task of the second falls silent, so that one is done last."""
        for name in (names[0], names[2], names[5]):
            score.run_piece(attempt_at(job, name))
        set_piece(names[1], state="running", heartbeat=now() + timedelta(hours=1))
        for piece in pieces.gather(attempt, names):
            if piece.name == names[-1]:
                set_piece(names[1], heartbeat=now() - timedelta(hours=1))
            yield piece

    monkeypatch.setattr(score, "LEAST_PIECE_FLOWS", 1)
    monkeypatch.setattr(score, "workers_serving", lambda queue: 2)
    monkeypatch.setattr(split_scoring, "gather", gather)
    desk.start("/models/score", dataset=dataset, model=1)
    with desk.app.app_context():
        job = begin("score")
        assert "Other workers scored 3 of 6 pieces." in finish(job).log
        assert scored(job) == scored(alone) and scored(job)[1]
        assert bool(job.result["warning"]) == (dataset == 2)


@pytest.mark.long
def test_a_study_whose_folds_a_late_worker_takes_equals_one_run_alone(desk, monkeypatch):
    def folds(job):
        result = StudyReport.model_validate_json(files.read(job.result["file"]))
        return next(item for item in result.items if item.title == "Every fold")

    form = {"study": "compare", "recipes": "trees", "baselines": "random-forest", "folds": 2, "features": "core"}
    desk.client.post("/studies", data={"dataset": 1, **form})
    alone = work(desk.app, "study")
    desk.client.post("/studies", data={"dataset": 1, **form})

    def gather(attempt, names):
        """The study's own process is slow, and a worker that starts meanwhile does every fold."""
        with running(FLOWGLASS, "worker", "--data-dir", str(desk.folder / "data"), "--queues", "train"):
            eventually(lambda: len(desk.rows(Piece, job_id=attempt.job.id, state="ended")) == len(names))
        return pieces.gather(attempt, names)

    monkeypatch.setattr(study, "gather", gather)
    with desk.app.app_context():
        job = finish(begin("study"))
        assert job.log.count("done by another worker") == 4
        assert folds(job) == folds(alone)
