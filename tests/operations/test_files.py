"""One contract for the data directory, a shared folder and S3."""

import os

import pytest

from app.store import bucket, files
from app.store.database import settings, store_app
from app.store.folder import StoreUnavailable, entries_under
from tests.serving import make_app, site_environment
from tests.setups import settings_of


@pytest.fixture(params=["embedded", "folder", "shared"])
def machines(request, tmp_path):
    """Two apps of one site. Only an embedded one's share a data directory."""
    first = make_app(tmp_path / "data", request.param)
    second = tmp_path / ("data" if request.param == "embedded" else "other")
    return first, store_app(settings_of(site_environment(tmp_path / "data"), data_dir=second))


def stored(content, name=None):
    name = name or files.new_name("flows")
    with files.storing(name) as path:
        path.write_bytes(content)
    return name


def test_what_one_machine_stores_another_lists_reads_and_removes(machines):
    with machines[0].app_context():
        folder = files.new_name("uploads")
        names = [stored(b"second", f"{folder}/00001/a b%20?#é.csv.gz"), stored(b"", f"{folder}/00000/empty")]
        with pytest.raises(ZeroDivisionError), files.storing(f"{folder}/00002/half") as path:
            path.write_bytes(b"half")
            raise ZeroDivisionError
    with machines[1].app_context():
        assert list(files.listed(folder).items()) == [(names[1], 0), (names[0], 6)]
        assert [files.path_of(name).read_bytes() for name in names] == [b"second", b""]
        assert files.secret_key() == machines[0].secret_key
        files.remove(folder, files.new_name("flows"))
        assert list(files.listed()) == ["secret-key"] and not files.path_of(names[0]).exists()


@pytest.mark.parametrize("machines", ["shared"], indirect=True)
def test_the_cache_stays_within_its_limit_and_a_job_keeps_what_it_has_read(machines, monkeypatch, tmp_path):
    monkeypatch.setattr(bucket, "IN_USE_SECONDS", -1)
    with machines[0].app_context():
        contents = {stored(content): content for content in (os.urandom(1000) for _ in range(6))}
    with machines[1].app_context():
        settings().cache_bytes = 2500
        files.pin_in(tmp_path / "job")
        paths = list(map(files.path_of, contents))
        assert sum(entry.size for entry in entries_under(settings().data_dir, "cache")) == 2000
        assert [path.read_bytes() for path in paths] == list(contents.values())


def test_an_unmounted_folder_is_not_taken_for_an_empty_one(tmp_path):
    app = make_app(tmp_path / "data", "folder")
    assert app.test_client().get("/readyz").json == {"status": "ready"}
    (tmp_path / "data-files").rename(tmp_path / "away")
    assert app.test_client().get("/readyz").status_code == 503
    with app.app_context(), pytest.raises(StoreUnavailable):
        stored(b"lost?")
