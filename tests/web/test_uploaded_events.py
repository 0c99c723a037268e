"""An upload keeps its events, and gives the incidents that `flowglass score` gives."""

import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

from app.store import files
from app.store.database import db
from app.store.events import event_files
from app.store.tables import Dataset, Incident, Run
from ml.pipeline.files import Scoring
from tests.sensors.site import failed_logins, zeek_folder
from tests.serving import eventually


def scored(desk, dataset):
    job = desk.last_job("score", dataset)
    assert job.state == "done", job.error
    return job.result["run"]


def stored_kinds(desk, run):
    with desk.app.app_context():
        tables = [pq.read_table(files.path_of(each.file)) for each in event_files(db.session.get(Run, run))]
    assert all(table["time"].to_pylist() == sorted(table["time"].to_pylist()) for table in tables)
    return Counter(kind for table in tables for kind in table["kind"].to_pylist())


def assert_same_as_the_command(desk, uploaded, given):
    list(expected := Scoring(given, slim=True))
    run = scored(desk, dataset := desk.upload(*uploaded))
    # An earlier test may have left the shared desk an active model, whose own incidents the command lacks.
    stored = [each for each in desk.rows(Incident, run_id=run) if "behaviour" in each.pathway and each.state != "lead"]
    found = [(each.title, each.evidence, each.flows) for each in stored]
    assert found and sorted(found) == sorted((each.title, each.evidence, each.flows) for each in expected.incidents)
    assert stored_kinds(desk, run) == expected.receipt.events
    return dataset


@pytest.mark.parametrize("form", ["logs", "zip"])
def test_zeek_logs_give_the_incidents_of_the_command(desk, tmp_path, form):
    folder = zeek_folder(tmp_path / "zeek", failed_logins(range(60)))
    archive = tmp_path / shutil.make_archive(tmp_path / "zeek", "zip", folder)
    dataset = assert_same_as_the_command(desk, [archive] if form == "zip" else sorted(folder.iterdir()), [folder])
    page = desk.text(f"/datasets/{dataset}")
    assert "Events: ftp" in page and "ARP spoofing" in page and "Read it again" not in page


def test_logs_without_flows_keep_their_events(desk, tmp_path):
    dataset = desk.upload(zeek_folder(tmp_path, failed_logins(range(60))) / "ftp.log")
    assert stored_kinds(desk, scored(desk, dataset)) == {"ftp": 60}
    assert "only their events were read" in desk.text(f"/datasets/{dataset}")


def test_a_real_capture_gives_the_incidents_of_the_command(desk, reference):
    capture = [reference / "field/c2/emotet.pcap"]
    assert_same_as_the_command(desk, capture, capture)


def test_an_older_dataset_gets_its_events_when_read_again_and_has_them_stored_once(desk, tmp_path):
    dataset = desk.upload(*sorted(zeek_folder(tmp_path / "zeek", failed_logins(range(60))).iterdir()))
    first = scored(desk, dataset)
    with desk.app.app_context():
        row = db.session.get(Dataset, dataset)
        files.remove(row.event_file)
        row.receipt, row.event_file = {name: value for name, value in row.receipt.items() if name != "events"}, None
        (superseded,) = [each.file for each in event_files(db.session.get(Run, first))]
        db.session.commit()
    assert "Read it again" in desk.text(f"/datasets/{dataset}")
    assert desk.client.post(f"/datasets/{dataset}/events").status_code == 302
    desk.read(dataset)
    second = scored(desk, dataset)
    assert second != first and stored_kinds(desk, first) == stored_kinds(desk, second) == {"ftp": 60}

    (row,) = desk.rows(Dataset, id=dataset)
    desk.client.post(f"/datasets/{dataset}/delete")
    with desk.app.app_context():
        assert row.event_file not in files.listed("events")
        # The worker removes this one after its job is done.
        eventually(lambda: superseded not in files.listed("events"))
    assert stored_kinds(desk, second) == {"ftp": 60}
