"""What earlier versions stored opens whole, survives a backup, and moves between set-ups."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from app.cli import main
from app.operations.backup import back_up
from app.store import files
from app.store.database import db
from app.store.datasets import delete_dataset
from app.store.models import loaded
from app.store.runs import flows_at
from app.store.tables import Dataset, Incident, Run, Segment, StoredModel, Table, User
from ml.errors import InputError
from ml.flows.readers import read_flows
from ml.flows.storage import FORMAT_KEY
from tests.serving import PASSWORD, make_app, site_environment

RELEASE = "428bcb8"
LATER = {"53897f6": 2, "05f5977": 3}
"""Versions that could also back up, with their models' formats. Their code takes a minute to compile, so `earlier/`
holds what `earlier_site.py` made with each: the data directory, its backup and the last line printed."""
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def made_by_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    code = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if code.returncode:
        pytest.skip(f"this checkout's history lacks the commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=code.stdout, cwd=folder, check=True)
    script = [sys.executable, "-P", Path(__file__).with_name("earlier_site.py"), folder / "data"]
    environment = os.environ | {"PYTHONPATH": str(folder), "NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.run(script, env=environment, stdout=subprocess.PIPE, check=True).stdout
    found = json.loads(printed.splitlines()[-1])
    assert Path(found["code"]).is_relative_to(folder)
    return folder / "data", found


@pytest.fixture
def data(made_by_release, tmp_path):
    """A copy of the release's data directory, which this Flowglass has not opened yet."""
    site_environment(tmp_path / "data", "embedded")
    return shutil.copytree(made_by_release[0], tmp_path / "data")


def flowglass(command, data_dir, *arguments, setup="embedded"):
    environment = site_environment(data_dir, setup)
    return CliRunner().invoke(main, [command, "--data-dir", str(data_dir), *map(str, arguments)], env=environment)


def contents(data_dir):
    """Every row of every table, and every stored file's bytes."""
    with make_app(data_dir).app_context():
        rows = {name: db.session.execute(table.select()).all() for name, table in Table.metadata.tables.items()}
        tables = {name: sorted(map(repr, found)) for name, found in rows.items()}
        return tables, {name: files.read(name) for name in files.listed()}


def assert_whole(data_dir, expected):
    app = make_app(data_dir)
    with app.app_context():
        incidents = db.session.scalars(sa.select(Incident).order_by(Incident.id)).all()
        assert [[it.id, it.title, it.flows, it.state, it.verdict] for it in incidents] == expected["incidents"]
        assert [(line.change.user, line.change.verdict, line.change.note) for line in incidents[0].history] == [
            ("ada", "true positive", "Confirmed: <b>ssh</b>"),
            ("ada", "undecided", "Asked the owner."),
        ]
        stored = flows_at(db.session.get(Run, expected["run"]), range(len(expected["scores"])))
        assert stored["score"].to_pylist() == expected["scores"]
        (flows,) = read_flows([files.path_of(db.session.get(Dataset, 1).file)])
        scores = loaded(db.session.get(StoredModel, 1)).score(flows)["score"].to_pylist()
        by_model = [
            at for at, pathway in enumerate(stored["pathway"].to_pylist()) if "behaviour" not in (pathway or "")
        ]
        assert by_model and [scores[at] for at in by_model] == pytest.approx(
            [expected["scores"][at] for at in by_model]
        )
    client = app.test_client()
    assert client.post("/sign-in", data={"name": "ada", "password": PASSWORD}).status_code == 302
    assert "Asked the owner." in client.get("/incidents/1").text
    assert "pátek.csv" in client.get("/datasets/1").text
    for address in ("/triage?state=any", "/models/1", "/models/1/download", "/jobs/2"):
        assert client.get(address).status_code == 200


def test_the_first_releases_data_opens_whole(data, made_by_release):
    assert "An earlier Flowglass" in flowglass("doctor", data).output
    assert_whole(data, made_by_release[1])


@pytest.mark.parametrize("commit", LATER)
def test_a_later_versions_data_model_and_backup_open_whole(commit, tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).with_name("earlier") / f"{commit}.tar.xz"], cwd=tmp_path, check=True)
    data, expected = tmp_path / "data", json.loads((tmp_path / "expected.json").read_text())
    site_environment(data, "embedded")
    assert flowglass("restore", tmp_path / "new", tmp_path / "data.zip").exit_code == 0
    for folder in (data, tmp_path / "new"):
        assert_whole(folder, expected)
    with make_app(data).app_context(), zipfile.ZipFile(files.path_of(db.session.get(StoredModel, 1).file)) as model:
        assert json.loads(model.read("manifest.json"))["format_version"] == LATER[commit]


def test_a_backup_taken_before_an_upgrade_restores_into_postgresql(data, made_by_release, tmp_path):
    assert flowglass("backup", data, tmp_path / "old.zip").exit_code == 0
    assert flowglass("restore", tmp_path / "new", tmp_path / "old.zip", setup="folder").exit_code == 0
    assert_whole(tmp_path / "new", made_by_release[1])


@pytest.mark.parametrize("between", ["folder", "shared"])
def test_a_restored_backup_equals_the_original_table_by_table_and_file_by_file(data, tmp_path, between):
    with make_app(data).app_context():
        db.session.add(gone := User(name="gone", password_hash="", role="viewer"))
        db.session.commit()
        db.session.delete(gone)
        db.session.commit()
    original = contents(data)
    assert len(original[1]) == 6 and sum(map(bool, original[0].values())) >= 10
    for source, target, setup in ((data, "large", between), (tmp_path / "large", "small", "embedded")):
        assert flowglass("backup", source, tmp_path / "backup.zip").exit_code == 0
        assert flowglass("restore", tmp_path / target, tmp_path / "backup.zip", setup=setup).exit_code == 0
        assert contents(tmp_path / target) == original
    assert (tmp_path / "backup.zip").stat().st_mode & 0o077 == 0
    for name in ("large", "small"):
        with make_app(tmp_path / name).app_context():
            db.session.add(user := User(name="new", password_hash="", role="viewer"))
            db.session.commit()
            assert user.id == gone.id + 1


def test_a_dataset_deleted_during_a_backup_is_in_it_whole_and_is_removed_afterwards(data, tmp_path, monkeypatch):
    app, original, listed = make_app(data), contents(data), files.listed

    def delete():
        with app.app_context():
            delete_dataset(db.session.get(Dataset, 1))

    def list_after_deleting():
        (thread := threading.Thread(target=delete)).start()
        thread.join()
        return listed()

    with app.app_context(), monkeypatch.context() as patch:
        patch.setattr(files, "listed", list_after_deleting)
        back_up(tmp_path / "backup.zip")
    flowglass("restore", tmp_path / "new", tmp_path / "backup.zip")
    assert contents(tmp_path / "new") == original
    assert len(contents(data)[1]) == len(original[1]) - 2


@pytest.mark.parametrize(
    ("member", "change", "sentence"),
    [
        ("manifest.json", lambda text: text.replace(b'"format_version": 1', b'"format_version": 2'), "newer Flowglass"),
        ("manifest.json", lambda text: text.replace(b'"revision": "0', b'"revision": "9'), "newer Flowglass"),
        ("manifest.json", lambda text: text.replace(b'"secret-key"', b'"../outside"'), "damaged"),
        ("tables/incidents.jsonl", lambda text: text.partition(b"\n")[2], "damaged"),
    ],
)
def test_a_bad_backup_is_refused_and_leaves_room_for_a_good_one(data, tmp_path, member, change, sentence):
    flowglass("backup", data, tmp_path / "good.zip")
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, change(good.read(name)) if name == member else good.read(name))
    assert sentence in flowglass("restore", tmp_path / "new", tmp_path / "bad.zip").output
    assert flowglass("restore", tmp_path / "new", tmp_path / "good.zip").exit_code == 0
    assert "is in use" in flowglass("restore", tmp_path / "new", tmp_path / "good.zip").output


def test_newer_flow_and_model_files_are_refused(data):
    with make_app(data).app_context():
        segment, model = db.session.scalars(sa.select(Segment)).first(), db.session.get(StoredModel, 1)
        flows = pq.read_table(files.path_of(segment.file))
        pq.write_table(flows.replace_schema_metadata({FORMAT_KEY: "99"}), files.path_of(segment.file))
        with zipfile.ZipFile(files.path_of(model.file), "w") as newer:
            newer.writestr("manifest.json", '{"format_version": 99}')
        with pytest.raises(InputError, match="newer Flowglass"):
            flows_at(db.session.get(Run, segment.run_id), [0])
        with pytest.raises(InputError, match="upgrade Flowglass"):
            loaded(model)


def test_the_doctor_names_a_missing_file_and_a_missing_worker(data):
    with make_app(data).app_context():
        files.remove(missing := db.session.get(StoredModel, 1).file)
    answer = flowglass("doctor", data, "--json")
    failed = {found["check"]: found["sentence"] for found in json.loads(answer.stdout) if found["state"] == "failed"}
    assert answer.exit_code == 1 and failed.keys() - {"disk"} == {"named files", "workers"}
    assert missing in failed["named files"]
