"""A whole site of the drill's own: its disk, its servers and its processes."""

import os
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import requests
import sqlalchemy as sa

from app.accounts.tokens import TokenOptions, issue
from app.store.daily_budget import set_daily_budget
from app.store.database import db, migrate, store_app
from app.store.tables import User
from tests.serving import FLOWGLASS
from tests.setups import Postgres, Redis, Seaweed, free_ports, settings_of

DISK = "400m"
WORKERS = ("worker 1", "worker 2")
SETTINGS = {
    "FLOWGLASS_STALE_SECONDS": "10",
    # By default the third death fails a job, with advice. Here every job must come through.
    "FLOWGLASS_MOST_INTERRUPTIONS": "1000",
    "FLOWGLASS_WEB_PROCESSES": "2",
    "OMP_NUM_THREADS": "1",
}


class Site:
    def __init__(self, setup, folder, stack):
        self.setup, self.folder, self.disk = setup, folder, folder / "disk"
        self.disk.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK}", "drill", self.disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", self.disk])
        kinds = {"embedded": (), "folder": (Postgres, Redis), "shared": (Postgres, Redis, Seaweed)}[setup]
        self.services = {kind: stack.enter_context(kind.running()) for kind in kinds}
        self.variables = {name: value for each in self.services.values() for name, value in each.new_place().items()}
        if setup == "folder":
            (self.disk / "files").mkdir()
            self.variables["FLOWGLASS_FILES"] = str(self.disk / "files")
        self.app = store_app(settings_of(self.variables, data_dir=self._data_dir("drill")))
        with self.looking():
            migrate()
            set_daily_budget(None, "drill")
        self.token, self.logs = self.new_token("drill", "admin"), folder / "zeek"
        self.logs.mkdir()
        (port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        follow = ("--follow", self.logs, "--name", "drill", "--url", self.url, "--spool", folder / "spool")
        self.commands = {
            "web": ("serve", "--no-worker", "--port", port),
            **dict.fromkeys(WORKERS, ("worker",)),
            "sensor": ("sensor", *follow),
        }
        self.processes, self.lock, self.ended_alone = {}, threading.RLock(), []
        stack.callback(self.stop)

    @contextmanager
    def looking(self):
        """The drill's own way into the database. It holds no connection in between, as if it were not there."""
        with self.app.app_context():
            try:
                yield db.session
            finally:
                db.session.close()
                db.engine.dispose()

    def all(self, query):
        with self.looking() as session:
            return session.execute(query).all()

    def peek(self, query):
        """Nothing, while the database is away."""
        with suppress(sa.exc.OperationalError):
            return self.all(query)
        return []

    def new_token(self, name, role):
        with self.looking() as session:
            session.add(user := User(name=name, password_hash="", role=role))
            session.flush()
            return issue(TokenOptions(name=name, role=role), user)[1]

    def tend(self):
        """Start whatever is not running, as systemd would."""
        with self.lock:
            for name, command in self.commands.items():
                if (earlier := self.processes.get(name)) and earlier.poll() is None:
                    continue
                if earlier and earlier.returncode != -9:
                    self.ended_alone.append(name)
                own = {"FLOWGLASS_DATA_DIR": str(self._data_dir(name)), "FLOWGLASS_TOKEN": self.token}
                with (self.folder / f"{name}.txt").open("ab") as output:
                    self.processes[name] = subprocess.Popen(
                        [FLOWGLASS, *map(str, command)],
                        env=os.environ | SETTINGS | self.variables | own,
                        stdout=output,
                        stderr=output,
                    )

    def family(self, *names):
        """The processes that the drill started under these names, or under any, and their descendants."""
        found = []
        for name in names or list(self.processes):
            with suppress(psutil.NoSuchProcess):
                if self.processes[name].poll() is None:
                    parent = psutil.Process(self.processes[name].pid)
                    found += [parent, *parent.children(recursive=True)]
        return found

    def is_serving(self, seconds=2):
        with suppress(requests.RequestException), loopback_session() as session:
            return session.get(f"{self.url}/readyz", timeout=seconds).ok

    def stop(self):
        """Ask every part to stop, and return the names of those that did not do so cleanly."""
        with self.lock:
            self.commands, family, unclean = {}, self.family(), []
            for name in reversed(self.processes):
                self.processes[name].terminate()
                with suppress(subprocess.TimeoutExpired):
                    self.processes[name].wait(40)
                unclean += [name] * (self.processes[name].returncode != 0)
            for process in psutil.wait_procs(family, timeout=10)[1]:
                with suppress(psutil.NoSuchProcess):
                    unclean += [" ".join(process.cmdline()[-4:])] * (process.status() != psutil.STATUS_ZOMBIE)
                    process.kill()
            return unclean

    def _data_dir(self, name):
        """On the larger set-ups every part has its own, as if on a machine of its own."""
        return self.disk / ("data" if self.setup == "embedded" else name)


@contextmanager
def new_site(setup, folder):
    with ExitStack() as stack:
        yield Site(setup, folder, stack)


def loopback_session():
    session = requests.Session()
    session.trust_env = False
    return session


def wait_for(site, what, check, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        site.tend()
        time.sleep(0.25)
    return value
