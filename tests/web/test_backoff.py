"""Background work stands aside for reading and scoring."""

import pytest

from app.jobs import backoff
from app.store.database import db
from app.store.tables import Job


@pytest.mark.parametrize(
    ("kind", "state", "ends_after", "naps"),
    [
        ("score", "running", 3, 3),
        ("read", "running", None, 40),
        ("score", "queued", None, 0),
        ("train", "running", None, 0),
    ],
)
def test_it_waits_only_while_a_quick_job_runs_and_not_for_ever(app, monkeypatch, kind, state, ends_after, naps):
    def nap(seconds):
        slept.append(seconds)
        if len(slept) == ends_after:
            job.state = "done"

    slept = []
    with app.app_context(), monkeypatch.context() as patch:
        db.session.add(job := Job(kind=kind, title="Work", user="ada", request={}, state=state))
        db.session.commit()
        patch.setattr(backoff, "POLL_SECONDS", 0.5)
        patch.setattr(backoff, "sleep", nap)
        waiter = backoff.PriorityBackoff()
        waiter.give_way()
        waiter.give_way()
    assert len(slept) == naps
