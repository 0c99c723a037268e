"""An upload is scored as it is read, and ends up as it would have if it were read first and scored afterwards."""

import pyarrow as pa
import pyarrow.csv
import pytest

from app.store import files, site
from app.store.database import db
from app.store.datasets import open_flows
from app.store.runs import flows_at
from app.store.tables import Dataset, Incident, Run, StoredModel
from ml.flows.readers import read_flows
from tests.sensors.site import failed_logins, zeek_folder
from tests.synthetic import write_cicids

IN_ONE_PASS = "Scored as the files were read"


@pytest.fixture
def active(desk, model):
    def choose(chosen):
        with desk.app.app_context():
            earlier = site.preference("active model")
            site.set_preference("active model", chosen)
            db.session.commit()
        return earlier

    earlier = choose(model)
    yield model
    choose(earlier)


@pytest.fixture
def unlabelled(tmp_path):
    table = pyarrow.csv.read_csv(write_cicids(tmp_path / "labelled.csv", 400, 5))
    pyarrow.csv.write_csv(table.remove_column(table.num_columns - 1), tmp_path / "new.csv")
    return tmp_path / "new.csv"


def incidents(desk, job):
    return sorted((each.title, each.evidence, each.flows) for each in desk.rows(Incident, run_id=job.result["run"]))


def test_the_dataset_holds_what_was_read_and_its_run_outlives_it(desk, tmp_path):
    folder = zeek_folder(tmp_path / "zeek", failed_logins(range(60)))
    dataset = desk.upload(*sorted(folder.iterdir()))
    job, expected = desk.last_job("score", dataset), pa.concat_tables(stream := read_flows([folder], events=True))
    assert IN_ONE_PASS in job.log
    with desk.app.app_context():
        row = db.session.get(Dataset, dataset)
        assert pa.concat_tables(open_flows(row)).select(expected.column_names).equals(expected)
        assert row.receipt["notes"] == stream.receipt.notes
    assert desk.client.post(f"/datasets/{dataset}/delete").status_code == 302
    with desk.app.app_context():
        assert flows_at(db.session.get(Run, job.result["run"]), [0])["src_ip"][0] == expected["src_ip"][0]


def test_the_active_model_scores_a_table_without_hosts_unless_it_is_labelled(desk, active, unlabelled):
    job = desk.last_job("score", dataset := desk.upload(unlabelled))
    found = incidents(desk, job)
    assert IN_ONE_PASS in job.log and job.model_id == active and found
    again = desk.run("/models/score", dataset=dataset, model=active)
    assert IN_ONE_PASS not in again.log and incidents(desk, again) == found
    assert again.result | {"run": 0} == job.result | {"run": 0}
    assert not desk.rows(Run, dataset_id=desk.upload(unlabelled.with_name("labelled.csv")))


def test_flows_are_stored_even_if_scoring_them_fails(desk, active, unlabelled):
    with desk.app.app_context():
        path = files.path_of(db.session.get(StoredModel, active).file)
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    try:
        job = desk.last_job("score", dataset := desk.upload(unlabelled))
    finally:
        path.write_bytes(whole)
    assert job.state == "failed" and desk.last_job("read", dataset).state == "done"
    assert desk.rows(Dataset, id=dataset)[0].receipt["flows"] == 400
