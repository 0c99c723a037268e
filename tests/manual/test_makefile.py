"""Which Python the README's commands choose. Scripts stand in for the interpreters."""

import shutil
import subprocess
from pathlib import Path

import pytest

MAKE = shutil.which("make")
BROKEN_SHIM = "exit 127"


def python(version, *, has_venv=True):
    return f'case "$2" in *version_info*) echo {version};; *ensurepip*) exit {int(not has_venv)};; esac'


@pytest.mark.skipif(not MAKE, reason="no make")
@pytest.mark.parametrize(
    ("installed", "status", "words"),
    [
        ({"bin/python3.11": BROKEN_SHIM, "bin/python3.13": python("3.13")}, 0, "Using Python 3.13"),
        ({"bin/python3.11": python("3.11", has_venv=False), "bin/python3": python("3.12")}, 0, "Using Python 3.12"),
        ({"bin/python3.12": BROKEN_SHIM, ".pyenv/versions/3.12.1/bin/python3": python("3.12")}, 0, "Using Python 3.12"),
        ({"bin/python3": python("3.12", has_venv=False)}, 2, "apt install python3.12-venv"),
        ({"bin/python3": python("3.10")}, 2, "needs Python 3.11, 3.12 or 3.13"),
    ],
)
def test_make_takes_a_python_that_works_or_says_what_to_install(tmp_path, installed, status, words):
    for name, script in installed.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    command = [MAKE, "--file", Path(__file__).parents[2] / "Makefile", ".venv/bin/pip"]
    environment = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
    made = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert made.returncode == status and words in made.stdout + made.stderr
