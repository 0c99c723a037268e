"""PostgreSQL, Redis and an S3 store on loopback, for the tests and the drill."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

PASSWORD = "stored s3cret/@" + secrets.token_hex(4)
_IN_URL = PASSWORD.replace(" ", "%20").replace("/", "%2F").replace("@", "%40")
S3_KEYS = {"access_key": "flowglass", "secret_key": "s3-" + secrets.token_hex(8)}
# The AWS library must ask nothing of any address but the store's.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Nor may a developer's own settings lead a test to a real site.
for variable in ("FLOWGLASS_DATABASE_URL", "FLOWGLASS_BROKER_URL", "FLOWGLASS_FILES"):
    os.environ.pop(variable, None)


class Absent(Exception):
    """A program is not installed."""


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def program(name, *folders):
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    if found := shutil.which(name, path=path):
        return found
    raise Absent(f"{name} is not installed")


class Service:
    """A server's process, which can be killed and started again on the same port and data."""

    stop_signal = signal.SIGTERM

    def __init__(self, folder):
        self.folder, (self.port,), self.options = folder, free_ports(1), {}

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.folder, **self.options)
        deadline = time.monotonic() + 180
        while not self.answers():
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.1)

    def kill(self):
        """As a power cut would, but for the disk's cache."""
        parent = psutil.Process(self.process.pid)
        parent.suspend()
        family = [parent, *parent.children(recursive=True)]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()
        psutil.wait_procs(family, timeout=5)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    @classmethod
    @contextmanager
    def running(cls):
        # Not under pytest's folder, which PostgreSQL's own user may not enter.
        with tempfile.TemporaryDirectory(prefix="flowglass-") as folder:
            service = cls(Path(folder))
            try:
                service.start()
                yield service
            finally:
                service.stop()


class Postgres(Service):
    stop_signal = signal.SIGQUIT

    def __init__(self, folder):
        super().__init__(folder)
        initdb = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)))
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            self.options = {"user": "nobody", "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        flags = "-D data -U flowglass --pwfile password -A scram-sha-256 -E UTF8 --locale C.UTF-8 --no-sync"
        subprocess.run([initdb, *flags.split()], check=True, capture_output=True, cwd=folder, **self.options)
        flags = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off -c max_connections=300"
        self.command = [initdb.with_name("postgres"), *flags.split()]

    def url(self, database):
        return f"postgresql://flowglass:{_IN_URL}@127.0.0.1:{self.port}/{database}"

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True

    def new_place(self):
        import psycopg

        name = f"site_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return {"FLOWGLASS_DATABASE_URL": self.url(name)}


class Redis(Service):
    def __init__(self, folder):
        super().__init__(folder)
        (folder / "conf").write_text(
            f'bind 127.0.0.1\nport {self.port}\nsave ""\ndatabases 1000\nrequirepass "{PASSWORD}"\n'
        )
        self.command, self._used = [program("redis-server"), "./conf"], 0

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def new_place(self):
        self._used += 1
        return {"FLOWGLASS_BROKER_URL": f"redis://:{_IN_URL}@127.0.0.1:{self.port}/{self._used}"}


class Seaweed(Service):
    stop_signal = signal.SIGKILL

    def __init__(self, folder):
        super().__init__(folder)
        weed = program("weed", Path(__file__).parents[1] / ".venv" / "seaweedfs" / "bin")
        keys = {"accessKey": S3_KEYS["access_key"], "secretKey": S3_KEYS["secret_key"]}
        identity = {"name": "flowglass", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port, self._ports = ports["s3.port"], ports.values()
        flags = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -dir=. -s3 -s3.config=s3.json"
        flags += " -s3.port.iceberg=0 -master.volumeSizeLimitMB=256 -volume.max=64"
        flags += " -s3.localSocket=s3.sock -filer.localSocket=filer.sock -master.raftHashicorp"
        flags += " -master.electionTimeout=200ms -master.heartbeatInterval=100ms"
        self.command = [weed, "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]

    def answers(self):
        from pyarrow import fs

        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            s3 = fs.S3FileSystem(**S3_KEYS, endpoint_override=self.endpoint, allow_bucket_creation=True)
            s3.create_dir("flowglass")
            with s3.open_output_stream("flowglass/ready") as file:
                file.write(b"yes" * 10_000)
            return True

    def stop(self):
        super().stop()
        # It puts a socket for each part in /tmp, whatever it is told.
        for port in self._ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                path.unlink()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    def new_place(self):
        keys = {f"FLOWGLASS_S3_{name.upper()}": value for name, value in S3_KEYS.items()}
        return {
            "FLOWGLASS_FILES": f"s3://flowglass/{secrets.token_hex(4)}",
            "FLOWGLASS_S3_ENDPOINT": self.endpoint,
            **keys,
        }


def settings_of(environment, **more):
    from app.settings import Settings

    return Settings(**{name.removeprefix("FLOWGLASS_").lower(): value for name, value in environment.items()}, **more)
