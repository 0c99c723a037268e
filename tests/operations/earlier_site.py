"""Run by an earlier Flowglass: fills and backs up a data directory, and prints what a later one must find in it."""

import json
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import sqlalchemy as sa

from app.cli import main
from app.store.database import db
from app.store.runs import flows_at
from app.store.tables import Incident, Job, Run
from tests.serving import make_app, signed_in
from tests.synthetic import cicids_frame
from worker.attempt import Attempt

FLOWS = 600


def work(kind):
    with app.app_context():
        job = db.session.scalar(sa.select(Job).filter_by(kind=kind))
        job.state, job.attempt, job.started = "running", 1, job.created
        db.session.commit()
        attempt = Attempt(job, 1)
        attempt.scratch.mkdir(parents=True)
        import_module(f"worker.jobs.{kind}").run(attempt)


app = make_app(Path(sys.argv[1]))
client = signed_in(app, "admin", "ada")
frame = cicids_frame(FLOWS)
frame["Source IP"], frame["Destination IP"] = [f"10.0.0.{row % 3 + 1}" for row in range(FLOWS)], "10.0.1.1"
frame["Source Port"], frame["Protocol"] = range(40_000, 40_000 + FLOWS), 6
frame["Timestamp"] = pd.date_range("2017-07-21 09:00", periods=FLOWS, freq="s")
steps = client.post("/datasets", data={"name": "Friday"}).json
client.put(steps["files"], query_string={"name": "pátek.csv"}, data=frame.to_csv(index=False))
client.post(steps["finish"])
work("read")
client.post("/models/train", data={"dataset": 1, "recipe": "trees", "features": "core"})
work("train")
client.post("/models/score", data={"dataset": 1, "model": 1})
work("score")
for incident, revision, verdict, note in (
    (1, 0, "undecided", "Asked the owner."),
    (1, 1, "true positive", "Confirmed: <b>ssh</b>"),
    (2, 0, "false positive", ""),
):
    form = {"revision": revision, "verdict": verdict, "do": f"verdict:{verdict}", "note": note}
    assert client.post(f"/incidents/{incident}", data=form).status_code in (200, 302)

with app.app_context():
    run = db.session.scalar(sa.select(Run).filter_by(kind="scoring"))
    incidents = db.session.scalars(sa.select(Incident).order_by(Incident.id))
    found = {
        "code": sys.modules["app"].__file__,
        "incidents": [[each.id, each.title, each.flows, each.state, each.verdict] for each in incidents],
        "run": run.id,
        "scores": flows_at(run, range(FLOWS), ["score"])["score"].to_pylist(),
    }
if "backup" in main.list_commands(None):
    main(["backup", "--data-dir", sys.argv[1], f"{sys.argv[1]}.zip"], standalone_mode=False)
print(json.dumps(found))
