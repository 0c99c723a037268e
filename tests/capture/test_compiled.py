import pytest

from ml.flows.capture.jit import _sources
from ml.runtime import kernels


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """A source in a stand-in for the package, with its own user cache."""
    folder = tmp_path / "package"
    folder.mkdir()
    (folder / "steps.py").write_text("def first(): ...")
    monkeypatch.setattr(kernels, "__file__", str(folder / "compiled.py"))
    monkeypatch.setattr(kernels.platformdirs, "user_cache_dir", lambda _: tmp_path / "user")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return folder / "steps.py"


def folder_for(source):
    return kernels.cache_folder.__wrapped__((source,))


def test_a_package_that_cannot_be_written_caches_in_the_users_folder(steps):
    cache = steps.with_name("__pycache__")
    assert folder_for(steps).parent == cache
    cache.rename(steps.with_name("moved"))
    cache.touch()  # Stops root too, which permissions would not.
    assert folder_for(steps).parent == steps.parent.with_name("user")


def test_changing_any_compiled_source_changes_the_cache(steps):
    before = folder_for(steps)
    steps.write_text("def second(): ...")
    assert folder_for(steps) != before


def test_the_meters_cache_depends_on_its_records_steps_and_kernels():
    assert {"records.py", "tally.py", "tracking.py"} <= {path.name for path in _sources()}
