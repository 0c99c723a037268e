"""Jobs survive what happens to workers and messages. Each test has its own data directory and worker."""

import psutil
import pytest

from app.jobs.queue import celery_app, wake
from app.store.tables import Job, StoredModel
from app.store.tables.jobs import Worker
from tests.desk import Desk
from tests.serving import FLOWGLASS, eventually, make_app, running, service, signed_in
from tests.setups import Postgres, Redis
from tests.synthetic import write_cicids


@pytest.fixture(params=["embedded", "folder"])
def desk(request, tmp_path):
    app = make_app(tmp_path / "data", request.param)
    return Desk(app, signed_in(app, "analyst"), tmp_path)


@pytest.fixture
def dataset(desk):
    """Uploaded while no worker runs."""
    return desk.send(write_cicids(desk.folder / "flows.csv", 300))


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


def test_killing_a_worker_loses_no_job_and_leaves_no_process(desk, dataset):
    with worker(desk) as first:
        desk.last_job("read", dataset)
        job = desk.start("/models/train", dataset=dataset, recipe="trees")
        child = process_of(first, job)
        first.kill()
        assert gone(child)
    assert desk.job(job).state == "running"
    with worker(desk, FLOWGLASS_STALE_SECONDS="3"):
        assert (desk.ended(job).state, desk.job(job).interruptions) == ("done", 1)
    assert len(desk.rows(StoredModel)) == 1


def test_a_job_that_keeps_dying_fails_with_advice_and_can_run_again(desk, dataset):
    (job,) = desk.rows(Job)
    with worker(desk) as parent:
        for _ in range(3):
            child = process_of(parent, job.id)
            child.kill()
            gone(child)
        assert "died 3 times" in desk.ended(job.id).error
        assert desk.run(f"/jobs/{job.id}/again").state == "done"


@pytest.mark.parametrize("messages", [0, 5])
def test_a_job_runs_once_however_many_messages_arrive(desk, dataset, messages):
    (job,) = desk.rows(Job)
    with desk.app.app_context():
        assert celery_app().control.purge() == 1
        for _ in range(messages):
            wake(job.id)
    with worker(desk):
        assert (desk.ended(job.id).state, desk.job(job.id).attempt) == ("done", 1)


def test_other_work_passes_a_training_job_and_cancelling_ends_its_process(desk, dataset):
    with worker(desk) as parent:
        desk.last_job("read", dataset)
        training, waiting = (desk.start("/models/train", dataset=dataset, recipe="trees") for _ in range(2))
        child = process_of(parent, training)
        child.suspend()
        assert desk.last_job("read", desk.send(desk.folder / "flows.csv")).state == "done"
        assert [desk.job(job).state for job in (training, waiting)] == ["running", "queued"]
        for job in (waiting, training):
            desk.client.post(f"/jobs/{job}/cancel")
        assert gone(child)
    assert [desk.job(job).state for job in (training, waiting)] == ["cancelled", "cancelled"]
    assert desk.rows(StoredModel) == []


def test_a_job_past_its_time_limit_fails(desk, dataset):
    with worker(desk, FLOWGLASS_JOB_SECONDS="0.01"):
        assert "time limit" in desk.last_job("read", dataset).error


@pytest.mark.parametrize("desk", ["folder"], indirect=True)
def test_a_running_job_outlasts_restarts_of_the_database_and_the_broker(desk, dataset):
    (job,) = desk.rows(Job)
    with worker(desk) as parent:
        child = process_of(parent, job.id)
        child.suspend()
        for server in (service(Postgres), service(Redis)):
            server.kill()
        child.resume()
        assert desk.client.get("/readyz").status_code == 503
        service(Postgres).start()
        try:
            assert (desk.ended(job.id).state, desk.job(job.id).attempt) == ("done", 1)
            assert desk.run(f"/jobs/{job.id}/again").state == "done"
        finally:
            service(Redis).start()


def test_a_worker_that_is_asked_to_stop_hands_its_job_back_unblamed(desk, dataset):
    (job,) = desk.rows(Job)
    with worker(desk) as parent:
        child = process_of(parent, job.id)
        child.suspend()
    assert gone(child) and parent.returncode == 0
    assert (desk.job(job.id).state, desk.job(job.id).interruptions, desk.rows(Worker)) == ("queued", 0, [])
