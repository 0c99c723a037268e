"""Jobs survive what happens to workers and messages."""

from contextlib import contextmanager

import psutil
import pytest

from app.jobs.queue import celery_app, wake
from app.store.tables import Job, StoredModel
from app.store.tables.jobs import Worker
from tests.desk import Desk
from tests.serving import FLOWGLASS, eventually, make_app, running, service, signed_in
from tests.setups import Postgres, Redis
from tests.synthetic import write_cicids

SETUPS = ["embedded", "folder"]


def desk_on(setup, folder):
    app = make_app(folder / "data", setup)
    return Desk(app, signed_in(app, "analyst"), folder)


@pytest.fixture(scope="class", params=SETUPS)
def working(request, tmp_path_factory):
    """A desk and its worker, for the tests that leave the worker alone."""
    desk = desk_on(request.param, tmp_path_factory.mktemp("jobs"))
    with worker(desk) as parent:
        yield desk, parent


def sent(desk):
    """The job that reads a new upload."""
    return desk.rows(Job, dataset_id=desk.send(write_cicids(desk.folder / "flows.csv", 300)))[0]


@contextmanager
def suspended(process):
    """As if it were a long job. It must be gone in the end."""
    process.suspend()
    yield
    assert gone(process)


def worker(desk, **settings):
    return running(FLOWGLASS, "worker", "--data-dir", str(desk.folder / "data"), **settings)


def process_of(parent, job_id):
    def find():
        for child in psutil.Process(parent.pid).children():
            try:
                if child.cmdline()[-3:-1] == ["worker.attempt", str(job_id)]:
                    return child
            except psutil.Error:
                continue
        return None

    return eventually(find)


def gone(process):
    return eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


class TestOneWorker:
    def test_a_job_that_keeps_dying_fails_with_advice_and_can_run_again(self, working):
        desk, parent = working
        job = sent(desk)
        for _ in range(3):
            child = process_of(parent, job.id)
            child.kill()
            gone(child)
        assert "died 3 times" in desk.ended(job.id).error
        again = desk.start(f"/jobs/{job.id}/again")
        assert (desk.read(job.dataset_id).id, desk.job(again).state) == (again, "done")

    def test_a_job_runs_once_however_many_messages_arrive_and_passes_training_that_can_be_cancelled(self, working):
        desk, parent = working
        dataset = desk.upload(write_cicids(desk.folder / "flows.csv", 300))
        training, waiting = (desk.start("/models/train", dataset=dataset, recipe="trees") for _ in range(2))
        with suspended(process_of(parent, training)):
            job = sent(desk)
            with desk.app.app_context():
                for _ in range(5):
                    wake(job.id)
            assert (desk.read(job.dataset_id).state, desk.job(job.id).attempt) == ("done", 1)
            assert [desk.job(each).state for each in (training, waiting)] == ["running", "queued"]
            for each in (waiting, training):
                desk.client.post(f"/jobs/{each}/cancel")
        assert [desk.job(each).state for each in (training, waiting)] == ["cancelled", "cancelled"]
        assert desk.rows(StoredModel) == []


@pytest.mark.parametrize("setup", SETUPS)
def test_no_job_is_lost_with_its_message_with_a_killed_worker_or_with_one_that_is_asked_to_stop(setup, tmp_path):
    desk = desk_on(setup, tmp_path)
    job = sent(desk)
    with desk.app.app_context():
        assert celery_app().control.purge() == 1
    with worker(desk) as first:
        child = process_of(first, job.id)
        first.kill()
        assert gone(child)
    assert (desk.job(job.id).state, desk.job(job.id).attempt) == ("running", 1)

    with worker(desk, FLOWGLASS_STALE_SECONDS="3") as second:
        assert (desk.ended(job.id).state, desk.job(job.id).interruptions) == ("done", 1)
        (following,) = desk.rows(Job, kind="profile")
        with suspended(process_of(second, following.id)):
            second.terminate()
            assert second.wait(60) == 0
    assert (desk.job(following.id).state, desk.job(following.id).interruptions) == ("queued", 0)
    assert desk.rows(Worker) == []


def test_a_job_past_its_time_limit_fails(tmp_path):
    desk = desk_on("embedded", tmp_path)
    job = sent(desk)
    with worker(desk, FLOWGLASS_JOB_SECONDS="0.01"):
        assert "time limit" in desk.ended(job.id).error


def test_a_running_job_outlasts_restarts_of_the_database_and_the_broker(tmp_path):
    desk = desk_on("folder", tmp_path)
    job = sent(desk)
    with worker(desk) as parent:
        child = process_of(parent, job.id)
        child.suspend()
        for server in (service(Postgres), service(Redis)):
            server.kill()
        child.resume()
        assert desk.client.get("/readyz").status_code == 503
        service(Postgres).start()
        try:
            assert (desk.read(job.dataset_id).state, desk.job(job.id).attempt) == ("done", 1)
            assert desk.run(f"/jobs/{job.id}/again").state == "done"
        finally:
            service(Redis).start()
