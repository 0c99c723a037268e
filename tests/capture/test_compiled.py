import pytest

from ml.flows.capture import compiled


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A stand-in for the meter's folder, with its own user cache."""
    folder = tmp_path / "package"
    folder.mkdir()
    (folder / "steps.py").write_text("@step\ndef first(): ...")
    monkeypatch.setattr(compiled, "__file__", str(folder / "compiled.py"))
    monkeypatch.setattr(compiled.platformdirs, "user_cache_dir", lambda _: tmp_path / "user")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return folder


def test_a_package_that_cannot_be_written_caches_in_the_users_folder(package):
    assert compiled._cache_folder.__wrapped__().parent == package / "__pycache__"
    (package / "__pycache__").rename(package / "moved")
    (package / "__pycache__").touch()  # Stops root too, which permissions would not.
    assert compiled._cache_folder.__wrapped__().parent == package.parent / "user"


def test_changing_any_compiled_source_changes_the_cache(package):
    before = compiled._cache_folder.__wrapped__()
    (package / "steps.py").write_text("@step\ndef second(): ...")
    assert compiled._cache_folder.__wrapped__() != before
