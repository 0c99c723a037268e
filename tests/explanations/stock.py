"""Puts a model and the flows that it scored in an app's store, as a worker's jobs would but without their processes."""

import shutil

import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.incidents import save_incidents
from app.store.models import add_model, loaded
from app.store.runs import add_segment
from app.store.tables import Incident, Run
from ml.flows.storage import write_table
from ml.models.archive import SUFFIX, load_model, load_report
from ml.models.scorer import file_scorer
from ml.pipeline.files import Scoring

STRANGER = "10.0.0.99"


def add_model_file(path):
    copy = shutil.copyfile(path, files.path_of(files.new_name("scratch", SUFFIX)))
    return add_model(path.stem, copy, load_model(path).manifest, load_report(path))


def add_run(model, path):
    """Score a file, by the behaviours alone if there is no model."""
    scoring = Scoring([path], model=model and file_scorer(loaded(model), [path]))
    table = files.path_of(files.new_name("scratch", ".parquet"))
    flows = write_table(scoring, table)
    run = Run(kind="scoring", name=path.name, model_id=model and model.id, model_name=model and model.name)
    run.spellings = scoring.receipt.spellings
    add_segment(run, table, flows)
    save_incidents(run, scoring.incidents)
    db.session.commit()
    return run


class Stocked:
    """An app that has scored Monday's and Tuesday's flows. `guessing` and `unknown` are two of Tuesday's incidents."""

    def __init__(self, app, folder):
        self.app = app
        with app.app_context():
            model = add_model_file(folder / "model.flowglass")
            self.model = model.id
            self.monday, self.run = (add_run(model, folder / f"{day}.csv").id for day in ("monday", "tuesday"))
        self.guessing = self.incident(self.run, family="SSH-Patator")
        self.unknown = self.incident(self.run, family="unknown", top_source=STRANGER)
        self.flow = f"/runs/{self.run}/flows/{self.guessing.alerts[0][0]}"

    def incident(self, run, **wanted):
        with self.app.app_context():
            query = sa.select(Incident).filter_by(run_id=run, **wanted).order_by(Incident.flows.desc())
            return db.session.scalars(query.options(sa.orm.undefer("*"))).first()
