import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from app.store.database import db
from app.store.datasets import open_flows
from app.store.tables import Dataset, Incident, Job, Run
from ml.evaluation.dataset_profile import profile_flows
from ml.models.train_options import TrainOptions
from ml.runtime.progress import Progress
from tests.synthetic import cicids_frame, write_cicids

MARKUP = '<img src=x onerror="alert(1)">'


def test_plain_gzip_and_zip_files_make_one_dataset(desk, tmp_path):
    plain, packed = write_cicids(tmp_path / "a.csv", 100, 1), write_cicids(tmp_path / "b.csv.gz", 110, 2)
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.write(write_cicids(tmp_path / "c.csv", 120, 3), "c.csv")
    dataset = desk.upload(plain, packed, tmp_path / "c.zip")
    assert desk.rows(Dataset, id=dataset)[0].receipt["flows"] == 330


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, "bad.csv")],
    ids=["empty", "png"],
)
def test_a_file_that_is_not_flows_fails_with_its_cause_on_the_page(desk, tmp_path, content, cause):
    (tmp_path / "bad.csv").write_bytes(content)
    dataset = desk.upload(tmp_path / "bad.csv")
    assert cause in desk.last_job("read", dataset).error
    assert "alert-danger" in desk.text(f"/datasets/{dataset}")
    assert "Run again" not in desk.text(f"/jobs/{desk.last_job('read', dataset).id}")


def test_a_cut_off_file_says_so(desk, tmp_path):
    packed = gzip.compress(cicids_frame(2000).to_csv(index=False).encode())
    (tmp_path / "cut.csv.gz").write_bytes(packed[: len(packed) // 2])
    assert "cut off" in desk.text(f"/datasets/{desk.upload(tmp_path / 'cut.csv.gz')}")


def test_an_upload_past_the_limit_is_refused_and_a_cancelled_one_leaves_nothing(desk, monkeypatch):
    monkeypatch.setattr(desk.app.extensions["flowglass"], "most_upload_bytes", 10)
    steps = desk.client.post("/datasets", data={"name": "too large"}).json
    assert desk.put(steps["files"], "../../a.csv", b"123456").status_code == 200
    assert "limit" in desk.put(steps["files"], "b.csv", b"123456").json["error"]
    folder = desk.folder / "data" / desk.rows(Dataset, name="too large")[0].folder
    assert [path.name for path in folder.rglob("*.csv")] == ["_.._a.csv"]
    desk.client.post(steps["cancel"])
    assert not folder.exists()
    assert desk.rows(Dataset, name="too large") == []


def test_the_profile_counts_duplicates_and_conflicts_and_names_a_giveaway(tmp_path):
    from ml.flows.readers import read_flows
    from ml.flows.storage import write_table

    frame = cicids_frame(400)
    frame["Idle Min"] = (frame["Label"] != "BENIGN") * 7
    benign = frame[frame["Label"] == "BENIGN"]
    pd.concat([frame, benign[:5], benign[5:7].assign(Label="Bot")]).to_csv(tmp_path / "flows.csv", index=False)
    write_table(read_flows([tmp_path / "flows.csv"]), tmp_path / "flows.parquet")
    profile = profile_flows(tmp_path / "flows.parquet", Progress())
    assert (profile["duplicates"], profile["conflicting"]) == (7, 4)
    assert profile["conflicts"] == [{"classes": ["Bot", "benign"], "flows": 4}]
    named = [column["name"] for column in profile["giveaways"]]
    assert "Idle Min" in named
    assert "Idle Max" not in named
    assert sum(len(x) for x, _ in profile["map"].values()) == 407


def test_an_unknown_table_is_mapped_once_and_can_be_trained_on(desk, tmp_path):
    from ml.training import read_examples

    def table(name, seed):
        random = np.random.default_rng(seed)
        bad = random.random(300) < 0.4
        columns = {"wobble": random.normal(bad * 6), "girth": random.random(300), "outcome": np.where(bad, "x", "fine")}
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    first = desk.upload(table("first.csv", 1))
    assert "Map its columns" in desk.text(f"/datasets/{first}")
    page = desk.text(f"/datasets/{first}/reading")
    fine = int(page.index("What x means") < page.index("What fine means"))
    desk.client.post(f"/datasets/{first}/reading", data={"role-2": "label", f"kind-2-{fine}": "benign"})
    assert desk.read(first).state == "done"

    second = desk.upload(table("second.csv", 2))
    assert desk.rows(Dataset, id=second)[0].receipt["groups"] == {"fine": "benign", "x": "other attack"}
    with desk.app.app_context():
        examples, _ = read_examples(open_flows(db.session.get(Dataset, second)), TrainOptions(), Progress())
    assert (examples.inputs.column_names, examples.classes) == (["table:girth", "table:wobble"], ["benign", "x"])


def test_a_label_moved_to_another_group_counts_there(desk, model, tmp_path):
    dataset = desk.upload(write_cicids(tmp_path / "regrouped.csv", 400, 5))
    receipt = desk.rows(Dataset, id=dataset)[0].receipt
    place = list(receipt["groups"]).index("PortScan")
    desk.client.post(f"/datasets/{dataset}/reading", data={f"group-{place}": "unlabelled"})
    desk.read(dataset)
    run = desk.run(f"/models/{model}/evaluate", dataset=dataset).result["evaluation"]
    assert desk.rows(Run, id=run)[0].evaluation["flows"] == 400 - receipt["classes"]["PortScan"]


def test_names_and_labels_stay_text_and_incidents_outlive_their_dataset(desk, model, tmp_path):
    cicids_frame(300, 6).replace({"PortScan": MARKUP}).to_csv(tmp_path / "odd.csv", index=False)
    dataset = desk.upload(tmp_path / "odd.csv", profiled=True)
    desk.client.post(f"/datasets/{dataset}/rename", data={"name": MARKUP})
    job = desk.run("/models/score", dataset=dataset, model=model)
    assert desk.last_job("profile", dataset).state == "done"
    run = job.result["run"]
    for address in ("/datasets", f"/datasets/{dataset}", f"/jobs/{job.id}", "/triage", f"/runs/{run}/flows"):
        page = desk.text(address)
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page
        assert "\\u003cimg" not in page, "Plotly would read this as a tag"

    folder = desk.folder / "data" / desk.rows(Dataset, id=dataset)[0].folder
    desk.client.post(f"/datasets/{dataset}/delete")
    assert not folder.exists()
    incident = desk.rows(Incident, run_id=run)[0]
    assert "Flagged as" in desk.text(f"/runs/{run}/flows/{incident.alerts[0][0]}")
    assert "Run again" not in desk.text(f"/jobs/{job.id}")
    assert "dataset has been deleted" in desk.client.post(f"/jobs/{job.id}/again").text
    assert desk.rows(Job, id=job.id)[0].state == "done"
