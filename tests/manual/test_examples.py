"""The tutorial's commands and the notebook examples, taken from their pages and run."""

import doctest
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from app.store.tables import StoredModel
from tests.desk import Desk
from tests.serving import FLOWGLASS, eventually, make_app, signed_in, site_environment

DOCS = Path(__file__).parents[2] / "docs"
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


STEPS = list(zip(blocks("tutorial.md", "sh"), blocks("tutorial.md", "text"), strict=True))


def check(printed, promised):
    assert doctest.OutputChecker().check_output(promised, printed, LOOSELY), f"{printed}\nis not\n{promised}"


def shell(folder):
    path = f"{Path(FLOWGLASS).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | site_environment(folder / "site", "embedded") | {"PATH": path}
    return {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE}


def follow(folder, commands, promised):
    done = subprocess.run(["sh", "-ec", commands], **shell(folder), stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    check(done.stdout, promised)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """After the tutorial's first step."""
    follow(folder := tmp_path_factory.mktemp("tutorial"), *STEPS[0])
    return folder


def triage_as_told(folder):
    """The steps in the browser, as the requests that it would send."""
    app = make_app(folder / "site")
    desk = Desk(app, signed_in(app, "admin"), folder)
    desk.put("/models/upload", "site.flowglass", (folder / "site.flowglass").read_bytes())
    desk.client.post(f"/models/{eventually(lambda: desk.rows(StoredModel))[0].id}/activate")
    assert desk.last_job("score", desk.send(folder / "synthetic-today.pcap")).state == "done"
    worst = desk.client.get("/api/v1/incidents").json["items"][0]
    assert worst["pathway"] == "trees+behaviour"
    verdict = {"revision": worst["revision"], "verdict": "true positive"}
    assert desk.client.post(f"/api/v1/incidents/{worst['id']}/changes", json=verdict).status_code < 300


@pytest.mark.long
def test_the_tutorials_commands_print_what_it_says(folder):
    for commands, promised in STEPS[1:]:
        if not commands.startswith("flowglass serve"):
            follow(folder, commands, promised)
            continue
        with ExitStack() as stack:
            server = stack.enter_context(subprocess.Popen([*shlex.split(commands), "--port=0"], **shell(folder)))
            stack.callback(server.terminate)
            check(server.stdout.readline() + server.stdout.readline(), promised)
            triage_as_told(folder)


def test_the_notebook_examples_give_what_they_show(folder, monkeypatch):
    monkeypatch.chdir(folder)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks("notebooks.md", "pycon")), {}, "notebooks", None, 0)
    failed, tried = doctest.DocTestRunner(verbose=False, optionflags=LOOSELY).run(examples)
    assert tried and not failed
