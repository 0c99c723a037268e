"""Jobs survive what happens to workers and messages."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from app.jobs.queue import celery_app, publish
from app.store.datasets import uploads
from app.store.tables import Dataset, Job, StoredModel
from app.store.tables.jobs import Worker
from tests.desk import Desk
from tests.serving import FLOWGLASS, eventually, make_app, running, service, signed_in, site_environment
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
def held_up(desk):
    """The job that reads a new upload, which stands still until the block ends."""
    steps = desk.client.post("/datasets", data={"name": "flows"}).json
    desk.put(steps["files"], "flows.csv", write_cicids(desk.folder / "flows.csv", 300).read_bytes())
    dataset = max(desk.rows(Dataset), key=lambda each: each.id)
    with desk.app.app_context():
        (path,) = uploads(dataset)
    with path.open("rb") as file:
        # Whoever opens a leased file waits. The holder is told by a signal, and this one does nothing.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        desk.client.post(steps["finish"])
        yield desk.rows(Job, dataset_id=dataset.id)[0]


@contextmanager
def suspended(process):
    """As if it were a long job. It must be gone in the end."""
    process.suspend()
    yield
    assert gone(process)


def worker(desk, *options, **settings):
    return running(FLOWGLASS, "worker", "--data-dir", str(desk.folder / "data"), *options, **settings)


def process_of(parent, job_id):
    def find():
        for child in psutil.Process(parent.pid).children(recursive=True):
            try:
                if " ".join(child.cmdline()).startswith(f"flowglass job {job_id} "):
                    return child
            except psutil.Error:
                continue
        return None

    return eventually(find)


def gone(process):
    return eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


class TestOneWorker:
    @pytest.mark.long
    def test_a_job_that_keeps_dying_fails_with_advice_and_can_run_again(self, working):
        desk, parent = working
        with held_up(desk) as job:
            for _ in range(3):
                child = process_of(parent, job.id)
                child.kill()
                gone(child)
        error = desk.ended(job.id).error
        assert "interrupted 3 times" in error and "signal 9" in error and "memory" not in error
        again = desk.start(f"/jobs/{job.id}/again")
        assert (desk.read(job.dataset_id).id, desk.job(again).state) == (again, "done")

    def test_a_job_starts_again_when_the_process_that_it_was_forked_from_is_killed(self, working):
        desk, parent = working
        with held_up(desk) as job:
            child = process_of(parent, job.id)
            child.parent().kill()
            assert gone(child)
        assert (desk.read(job.dataset_id).state, desk.job(job.id).attempt) == ("done", 2)

    def test_a_job_runs_once_however_many_messages_arrive_and_passes_training_that_can_be_cancelled(self, working):
        desk, parent = working
        dataset = desk.upload(write_cicids(desk.folder / "flows.csv", 300))
        training, waiting = (desk.start("/models/train", dataset=dataset, recipe="trees", seed=n) for n in (1, 2))
        with suspended(process_of(parent, training)):
            job = sent(desk)
            with desk.app.app_context():
                for _ in range(5):
                    publish(job)
            assert (desk.read(job.dataset_id).state, desk.job(job.id).attempt) == ("done", 1)
            assert [desk.job(each).state for each in (training, waiting)] == ["running", "queued"]
            for each in (waiting, training):
                desk.client.post(f"/jobs/{each}/cancel")
        assert [desk.job(each).state for each in (training, waiting)] == ["cancelled", "cancelled"]
        assert desk.rows(StoredModel) == []


@pytest.mark.parametrize("setup", ["embedded", pytest.param("folder", marks=pytest.mark.long)])
def test_no_job_is_lost_with_its_message_with_a_killed_worker_or_with_one_that_is_asked_to_stop(setup, tmp_path):
    desk = desk_on(setup, tmp_path)
    with held_up(desk) as job:
        with desk.app.app_context():
            assert celery_app().control.purge() == 1
        with worker(desk) as first:
            process_of(first, job.id)
            family = psutil.Process(first.pid).children(recursive=True)
            first.kill()
            assert all(map(gone, family))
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
    with held_up(desk) as job, worker(desk, FLOWGLASS_JOB_SECONDS="0.01"):
        assert "time limit" in desk.ended(job.id).error


@pytest.mark.long
def test_a_running_job_outlasts_restarts_of_the_database_and_the_broker(tmp_path):
    desk = desk_on("folder", tmp_path)
    with worker(desk) as parent:
        with held_up(desk) as job:
            process_of(parent, job.id)
            for server in (service(Postgres), service(Redis)):
                server.kill()
        assert desk.client.get("/readyz").status_code == 503
        service(Postgres).start()
        try:
            assert (desk.read(job.dataset_id).state, desk.job(job.id).attempt) == ("done", 1)
            again = desk.start(f"/jobs/{job.id}/again")
        finally:
            service(Redis).start()
        assert desk.ended(again).state == "done"


@pytest.mark.long
def test_workers_take_only_their_queues_and_what_they_have_room_for_and_celery_shows_it(tmp_path):
    desk = desk_on("folder", tmp_path)
    with worker(desk, "--queues", "score"):
        dataset = desk.upload(write_cicids(tmp_path / "flows.csv", 300))
        first, second = (desk.start("/models/train", dataset=dataset, recipe="trees", seed=n) for n in (1, 2))
        for address in (f"/jobs/{first}", "/jobs"):
            assert desk.text(address).count("No worker serves the train queue") == 1
        with worker(desk, "--queues", "train") as trainer, suspended(process_of(trainer, first)):
            command = [sys.executable, "-m", "celery", "-A", "worker.tasks", "inspect", "active", "--json", "-t", "3"]
            environment = os.environ | site_environment(tmp_path / "data")
            active = json.loads(subprocess.check_output(command, env=environment))
            tasks = [[(task["name"], task["kwargs"]) for task in each] for each in active.values()]
            assert sorted(tasks) == [[], [("flowglass.job.train", {"job": first})]]
            assert "No worker" not in desk.text(f"/jobs/{second}")
            with desk.app.app_context():
                assert celery_app().control.purge() == 2, (
                    "the second training job and the cancelled profile wait in the broker"
                )
            for each in (second, first):
                desk.client.post(f"/jobs/{each}/cancel")
