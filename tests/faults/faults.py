"""What goes wrong. Only processes that the drill started, and their descendants, are ever killed."""

import errno
import time
from collections import Counter
from contextlib import suppress

import psutil
import sqlalchemy as sa

from app.jobs.queue import celery_app
from app.store.tables import Job
from app.store.tables.jobs import Worker
from tests.faults.site import WORKERS, wait_for
from tests.setups import Postgres, Redis

KINDS = {"web": 2, "worker": 2, "job": 4, "sensor": 2}
"""Of ten kills."""
AWAY_SECONDS = 3
FULL_SECONDS = 12


class Faults:
    def __init__(self, site, chance):
        self._site, self._chance, self.counts = site, chance, Counter()

    def strike(self, kills):
        """The kills in random order, with the other faults among them."""
        kinds = [kind for kind, share in KINDS.items() for _ in range(share)]
        plan = [kinds[at * 3 % len(kinds)] for at in range(kills)]
        plan += ["database", "broker", "disk"] * (1 + kills // 100)
        self._chance.shuffle(plan)
        for kind in plan:
            self._pause(self._chance.uniform(0.2, 1.5))
            if kind in KINDS:
                wait_for(self._site, f"a {kind} at work", lambda kind=kind: self._kill(getattr(self, f"_{kind}s")()))
            else:
                getattr(self, f"_{kind}")()
            self.counts[kind] += 1

    def _kill(self, candidates):
        with suppress(psutil.NoSuchProcess, IndexError):
            self._chance.choice(candidates).kill()
            return True

    # A process that is still importing has nothing to lose, so victims are chosen among those at work.

    def _webs(self):
        return self._site.family("web") if self._site.is_serving() else []

    def _workers(self):
        beating = {process for (process,) in self._site.peek(sa.select(Worker.process))}
        return [process for process in self._site.family(*WORKERS) if process.pid in beating]

    def _jobs(self):
        begun = self._site.peek(sa.select(Job.id, Job.attempt).where(Job.state == "running", Job.stage != "Starting"))
        return [process for job in begun for process in self._running("flowglass job {} attempt {}".format(*job))]

    def _sensors(self):
        found = [*self._site.family("sensor"), *self._running("-m worker.sensors.process")]
        with suppress(psutil.NoSuchProcess):
            return [process for process in found if time.time() - process.create_time() > 5]
        return []

    def _running(self, words):
        found = []
        for process in self._site.family(*WORKERS):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (f"{words} " in " ".join([*process.cmdline(), ""]))
        return found

    def _database(self):
        """An embedded database restarts when every process that has it open dies at once."""
        if self._site.services:
            return self._restart(Postgres)
        for process in self._site.family("web", *WORKERS):
            self._kill([process])
        return None

    def _broker(self):
        """Redis forgets its messages when it dies, and the embedded broker is made to."""
        if self._site.services:
            return self._restart(Redis)
        with self._site.app.app_context():
            return celery_app().control.purge()

    def _restart(self, kind):
        self._site.services[kind].kill()
        self._pause(AWAY_SECONDS)
        self._site.services[kind].start()

    def _disk(self):
        """Take every free byte of the site's own disk, and each one that comes free, for a while."""
        filler, deadline = self._site.disk / "filler", time.monotonic() + FULL_SECONDS
        with filler.open("wb", buffering=0) as file:
            while time.monotonic() < deadline:
                try:
                    file.write(bytes(1 << 20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    self._pause(0.1)
        filler.unlink()

    def _pause(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._site.tend()
            time.sleep(0.1)
