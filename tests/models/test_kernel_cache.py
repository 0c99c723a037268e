"""The cache of compiled kernels is never stale, and needs Numba's private parts only for speed."""

import os
import subprocess
import sys

import pytest

from ml.runtime import kernels

KERNELS = """
from ml.runtime.jit import kernel, step
from toy import limits

@step
def _scaled(number):
    return number * limits.LIMIT

@kernel
def scaled(number):
    return _scaled(number)
"""
RUN = """
import sys
from ml.runtime.kernels import load_kernels
from toy.kernels import scaled
load_kernels()
preloaded = len(scaled.signatures)
print(scaled(2), len(scaled.stats.cache_hits), preloaded, int("numba.np.linalg" in sys.modules))
"""
# Renames members throughout Numba as it is imported, as a later release might.
OTHER_NUMBA = r"""
import re
from importlib.machinery import SourceFileLoader
ordinary = SourceFileLoader.get_code
def get_code(self, name):
    if name.startswith("numba"):
        source, count = re.subn(r"\b(%s)\b", r"\1_renamed", self.get_source(name))
        if count:
            return compile(source, self.path, "exec")
    return ordinary(self, name)
SourceFileLoader.get_code = get_code
"""


@pytest.fixture
def toy(tmp_path):
    """A package whose kernel uses a constant that is defined two imports away."""
    folder = tmp_path / "toy"
    folder.mkdir()
    sources = {"__init__": "", "base": "BASE = 3", "limits": "from .base import (\n    BASE as LIMIT,\n)", "other": ""}
    for name, source in (sources | {"kernels": KERNELS}).items():
        (folder / f"{name}.py").write_text(source)
    return folder


def run(toy, before=""):
    """The kernel's answer, whether it was cached, whether it was preloaded, and whether the compiler was imported."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(toy.with_name("cache"))}
    script = f"import sys; sys.path.append({str(toy.parent)!r}); sys.dont_write_bytecode = True\n{before}\n{RUN}"
    return list(map(int, subprocess.check_output([sys.executable, "-c", script], env=environment).split()))


def test_a_kernel_is_compiled_again_only_when_a_source_that_it_reaches_changes(toy):
    assert run(toy) == [6, 0, 0, 1]
    (toy / "other.py").write_text("UNRELATED = 1")
    assert run(toy) == [6, 1, 1, 0]
    (toy / "base.py").write_text("BASE = 4")
    assert run(toy)[:2] == [8, 0]


def test_a_process_that_outlives_an_upgrade_does_not_cache_its_old_code_as_the_new(toy):
    upgrade = f"import ml, time, toy.limits; time.sleep(0.05); open({str(toy / 'base.py')!r}, 'w').write('BASE = 5')"
    assert run(toy, upgrade)[0] == 6
    assert not list(toy.parent.rglob("*.nbc"))


def test_a_numba_without_the_private_members_still_runs_and_caches_kernels(toy):
    assert run(toy, OTHER_NUMBA % "_cache|rtsys|_nrt|no_cfunc_wrapper") == [6, 0, 0, 1]
    assert run(toy, OTHER_NUMBA % "_load_overload|_cache_file|_load_index|_index_key") == [6, 1, 0, 1]


def test_a_package_that_cannot_be_written_caches_in_the_users_folder(toy, monkeypatch):
    monkeypatch.setattr(kernels, "__file__", str(toy / "runtime" / "kernels.py"))
    monkeypatch.setattr(kernels.platformdirs, "user_cache_dir", lambda _: toy.with_name("user"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    assert kernels._cache_home.__wrapped__() == toy / "__pycache__"
    (toy / "__pycache__").rmdir()
    (toy / "__pycache__").touch()  # Stops root too, which permissions would not.
    assert kernels._cache_home.__wrapped__() == toy.with_name("user")
