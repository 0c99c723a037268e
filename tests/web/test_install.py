"""Flowglass outside its checkout, and under a WSGI server."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import pytest

from app.server.supervisor import _listen
from tests.desk import Desk
from tests.serving import FLOWGLASS, make_app, serving, signed_in
from tests.synthetic import write_cicids

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_a_wheel_built_from_the_images_files_serves_its_pages_and_runs_a_job(tmp_path, monkeypatch):
    site, source = tmp_path / "site", tmp_path / "source"
    source.mkdir()
    for name in re.findall("^!(.+)", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
    install = ["pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--target", site, source]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)
    assert {path.name for path in site.iterdir()} >= {"app", "flowglass", "ml", "worker"}
    assert next(site.glob("*.dist-info/licenses/LICENSE")).read_text() == (ROOT / "LICENSE").read_text()
    assert not (site / "templates").exists()
    monkeypatch.setenv("PYTHONPATH", str(site))
    where = [sys.executable, "-P", "-c", "import app.settings as s; print(s.RESOURCES)"]
    assert subprocess.check_output(where, text=True).startswith(str(site))

    with serving(tmp_path / "data", command=[site / "bin" / "flowglass"]) as server:
        assert "Make the first admin" in urlopen(server.link).read().decode()
        assert urlopen(f"{server.url}/static/flowglass.css").status == 200
        app = make_app(tmp_path / "data")
        desk = Desk(app, signed_in(app, "analyst"), tmp_path)
        assert desk.last_job("read", desk.send(write_cicids(tmp_path / "flows.csv", 50))).state == "done"


def test_wsgi_runs_under_gunicorn(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--workers=2", "--threads=2", "wsgi:app"]
        with subprocess.Popen(
            [*command, f"--bind=fd://{listener.fileno()}", "--graceful-timeout=1"],
            cwd=ROOT,
            pass_fds=[listener.fileno()],
            env=os.environ | {"FLOWGLASS_DATA_DIR": str(tmp_path)},
            stderr=subprocess.PIPE,
            text=True,
        ) as server:
            try:
                link = next(line for line in server.stderr if "/welcome/" in line).split()[-1]
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                assert urlopen(f"{url}/healthz").read().strip() == b'{"status":"ok"}'
                with ExitStack() as stack:
                    for _ in range(20):
                        stack.enter_context(socket.create_connection(listener.getsockname())).sendall(b"GET /")
                    assert urlopen(url + link, timeout=15).status == 200
            finally:
                server.terminate()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_reads_the_units_with_an_interfaces_own_name_and_a_home_that_libpq_may_enter(tmp_path):
    for unit in (ROOT / "deploy/systemd").glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/flowglass/bin/flowglass", FLOWGLASS))

    def as_read(name):
        command = ["systemd-analyze", "verify", "--man=no", "--generators=no", tmp_path / f"flowglass-{name}.service"]
        done = subprocess.run(command, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert " sensor br-lan --url " in as_read("sensor@br-lan")
    for unit in map(as_read, ("web", "worker")):
        assert "Environment: HOME=/var/lib/flowglass" in unit and "ProtectHome: tmpfs" in unit


def test_serve_waits_for_a_port_that_its_predecessor_is_giving_up():
    held = socket.create_server(("127.0.0.1", 0))
    port = held.getsockname()[1]
    threading.Timer(0.2, held.close).start()
    with _listen("127.0.0.1", port) as listener:
        assert listener.getsockname()[1] == port


def test_help_loads_no_heavy_library():
    script = "import sys, app.cli; app.cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "pandas", "pyarrow", "flask", "sqlalchemy", "tensorflow"}
