"""An analyst's actions, as the requests that their browser would send."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy as sa
from flask import Flask

from app.jobs.queue import cancel
from app.store.database import db
from app.store.tables import Job
from tests.serving import FLOWGLASS, Client, eventually, make_app, running, signed_in


@dataclass
class Desk:
    app: Flask
    client: Client
    folder: Path

    def rows(self, table, **wanted):
        with self.app.app_context():
            query = sa.select(table).filter_by(**wanted).options(sa.orm.undefer("*"))
            return db.session.scalars(query).all()

    def job(self, job_id):
        return self.rows(Job, id=job_id)[0]

    def ended(self, job_id):
        return eventually(lambda: not (job := self.job(job_id)).is_active and job)

    def last_job(self, kind, dataset):
        return self.ended(eventually(lambda: self.rows(Job, kind=kind, dataset_id=dataset))[-1].id)

    def put(self, address, name, content):
        return self.client.put(address, query_string={"name": name}, data=content, mimetype="application/octet-stream")

    def send(self, *paths, name=None):
        """Upload files as one dataset, and return its id."""
        steps = self.client.post("/datasets", data={"name": name or paths[0].name}).json
        for path in paths:
            assert self.put(steps["files"], path.name, path.read_bytes()).status_code == 200
        return int(self.client.post(steps["finish"]).json["next"].rsplit("/", 1)[1])

    def upload(self, *paths, name=None, profiled=False):
        """Upload files and wait until they have been read."""
        dataset = self.send(*paths, name=name)
        self.read(dataset, profiled=profiled)
        return dataset

    def read(self, dataset, *, profiled=False):
        """The dataset's latest read job, once it has ended. The profile that follows takes longer, and is cancelled."""
        job = self.last_job("read", dataset)
        if not profiled:
            with self.app.app_context():
                cancel((Job.kind == "profile") & (Job.dataset_id == dataset))
        return job

    def start(self, address, **form):
        answer = self.client.post(address, data=form)
        assert answer.status_code == 302, answer.text
        return int(answer.location.rsplit("/", 1)[1])

    def run(self, address, **form):
        return self.ended(self.start(address, **form))

    def text(self, address):
        answer = self.client.get(address)
        assert answer.status_code == 200
        return answer.text


@contextmanager
def new_desk(folder):
    """An app of its own with a real worker, and an admin signed in."""
    app = make_app(folder / "data")
    with running(FLOWGLASS, "worker", "--data-dir", str(folder / "data")):
        yield Desk(app, signed_in(app, "admin"), folder)


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    """One desk, shared by the tests that only add to it."""
    with new_desk(tmp_path_factory.mktemp("desk")) as shared:
        yield shared


@pytest.fixture(scope="session")
def flows(desk):
    """The id of a labelled dataset."""
    from tests.synthetic import write_cicids

    return desk.upload(write_cicids(desk.folder / "flows.csv", 1500))


@pytest.fixture(scope="session")
def model(desk, flows):
    return desk.run("/models/train", dataset=flows, recipe="trees").result["model"]
