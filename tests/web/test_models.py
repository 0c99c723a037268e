import io
import zipfile

import onnx
import pandas as pd
import pytest

from app.store.tables import Incident, Run, StoredModel
from tests.synthetic import cicids_frame


def import_model(desk, content):
    return desk.ended(int(desk.put("/models/upload", "copy.flowglass", content).json["next"].rsplit("/", 1)[1]))


def test_a_downloaded_model_uploads_and_scores_the_same(desk, flows, model):
    copy = import_model(desk, desk.client.get(f"/models/{model}/download").data).result["model"]
    assert desk.rows(StoredModel, id=copy)[0].report == desk.rows(StoredModel, id=model)[0].report
    first, second = (desk.run("/models/score", dataset=flows, model=each).result for each in (model, copy))
    assert first["alerts"] == second["alerts"] > 400
    assert {incident.state for incident in desk.rows(Incident, run_id=first["run"])} == {"superseded"}

    desk.client.post(f"/models/{copy}/delete")
    incident = desk.rows(Incident, run_id=second["run"])[0]
    assert incident.state == "open"
    assert "copy, has been deleted" in desk.text(f"/runs/{second['run']}/flows/{incident.alerts[0][0]}")
    assert "Scored with copy" in desk.text(f"/datasets/{flows}")


def test_a_damaged_model_is_refused_by_name(desk, model):
    whole = desk.client.get(f"/models/{model}/download").data
    assert "copy.flowglass is damaged" in import_model(desk, whole[: len(whole) // 2]).error


def test_a_model_that_would_read_other_files_is_refused(desk):
    tensor = onnx.TensorProto(name="weights", data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="elsewhere")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Constant", [], ["y"], value=tensor)], "graph", [], [])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("cnn-gru/network.onnx", onnx.helper.make_model(graph).SerializeToString())
    assert "files outside itself" in import_model(desk, content.getvalue()).error


def test_each_confusion_cell_lists_exactly_its_flows(desk, model):
    (run,) = desk.rows(Run, model_id=model, kind="test")
    view = desk.rows(StoredModel, id=model)[0].report["evaluation"]["multiclass"]
    for truth, counts in zip(view["labels"], view["confusion"], strict=True):
        for family, count in zip(view["labels"], counts, strict=True):
            page = desk.client.get(f"/runs/{run.id}/flows", query_string={"truth": truth, "family": family}).text
            assert f">{count} of {run.flows} flows<" in page


def test_training_on_a_selection_uses_its_features_and_its_split(desk, flows):
    selection = desk.run("/models/select", dataset=flows, keep=5, seed=7)
    assert "Train on these features" in desk.text(f"/jobs/{selection.id}")
    trained = desk.run("/models/train", dataset=flows, recipe="trees", selection=selection.id, seed=1)
    manifest = desk.rows(StoredModel, id=trained.result["model"])[0].manifest
    assert [feature["column"] for feature in manifest["features"]] == selection.result["selection"]["kept"]
    assert manifest["options"]["seed"] == 7


@pytest.mark.parametrize(
    ("form", "cause"), [({"false_alarms": "2"}, "false-alarm budget"), ({"recipe": "x"}, "recipe")]
)
def test_a_wrong_option_is_named_on_the_form(desk, flows, form, cause):
    answer = desk.client.post("/models/train", data={"dataset": flows, **form})
    assert answer.status_code == 400
    assert f"Check {cause}" in answer.text


def test_one_class_fails_in_one_sentence_and_missing_columns_are_named(desk, model, tmp_path):
    cicids_frame(200).assign(Label="BENIGN").drop(columns="Idle Min").to_csv(tmp_path / "calm.csv", index=False)
    dataset = desk.upload(tmp_path / "calm.csv")
    assert desk.run("/models/train", dataset=dataset, recipe="trees").error.startswith("Every labelled flow is benign")
    assert "Idle Min" in desk.client.post("/models/score", data={"dataset": dataset, "model": model}).json["error"]


def test_a_flow_to_review_opens_until_its_dataset_is_deleted(desk):
    frame = cicids_frame(600, seed=3)
    frame = pd.concat([frame, frame[frame["Label"] != "BENIGN"][:5].assign(Label="BENIGN")])
    frame.to_csv(path := desk.folder / "mislabelled.csv", index=False)
    dataset = desk.upload(path)
    model = desk.run("/models/train", dataset=dataset, recipe="trees").result["model"]
    first = desk.rows(StoredModel, id=model)[0].report["suspect_flows"]["listed"][0]
    link = f"/models/{model}/review/{first['row']}"
    assert f'href="{link}"' in desk.text(f"/models/{model}")
    assert f"Equal to a flow labelled {first['resembles']}. The file labels it BENIGN." in desk.text(link)
    assert desk.client.get(f"/models/{model}/review/599").status_code == 404

    desk.client.post(f"/datasets/{dataset}/delete")
    page = desk.text(f"/models/{model}")
    assert f"<td>{first['row']}</td>" in page
    assert desk.client.get(link).status_code == 404
