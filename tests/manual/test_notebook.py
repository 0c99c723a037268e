"""The entry point for notebooks."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

import flowglass
import ml
from app.cli import main
from tests.readers.sources import SOURCES
from tests.synthetic import cicids_frame, write_cicids

DECISIONS = ["alert", "score", "family", "pathway"]
TABLES = {name: source for name, source in SOURCES.items() if source.form == "csv"}


@pytest.fixture(scope="module")
def model():
    return flowglass.train(cicids_frame(800), recipe="trees", false_alarms=0.05)


@pytest.fixture
def frame():
    """Shuffled, so that labels are not positions."""
    return cicids_frame(120, seed=1).sample(frac=1, random_state=0)


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout


def test_flowglass_and_ml_hold_the_same_objects():
    assert {"read", "score", "train", "load", "InputError"} <= set(dir(flowglass))
    assert all(getattr(flowglass, name) is getattr(ml, name) for name in ml.__all__)


def test_importing_flowglass_loads_no_library():
    script = "import sys, flowglass; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "pydantic"} & set(loaded)


@pytest.mark.parametrize("source", TABLES.values(), ids=TABLES)
def test_a_frame_from_read_csv_and_the_flow_table_itself_give_the_flows_of_the_file(source, tmp_path):
    (path := tmp_path / "flows.csv").write_text(source.text())
    flows = flowglass.read(path)
    assert flows.attrs["receipt"]["flows"] == len(flows) > 0
    pd.testing.assert_frame_equal(flowglass.read(pd.read_csv(path)), flows)
    pd.testing.assert_frame_equal(flowglass.read(flows), flows, check_like=True)


def test_a_frame_may_have_mixed_types_categories_and_its_times_as_the_index():
    frame = pd.read_csv(io.StringIO(SOURCES["argus"].text()))
    changed = frame.astype({"Sport": object, "Proto": "category"}).set_index("StartTime")
    changed.iloc[0, changed.columns.get_loc("Sport")] = hex(frame["Sport"][0])
    pd.testing.assert_frame_equal(flowglass.read(changed), flowglass.read(frame).set_axis(changed.index))


def test_a_saved_model_gives_the_commands_the_same_scores_figures_and_explanation(model, tmp_path):
    path, flows = tmp_path / "model.flowglass", write_cicids(tmp_path / "flows.csv", 120, seed=1)
    model.save(path)
    loaded, frame = flowglass.load(path), pd.read_csv(flows)
    command("score", flows, "--model", path, "--out", tmp_path / "out.parquet", "--incidents", tmp_path / "out.jsonl")
    scored = loaded.score(frame)
    pd.testing.assert_frame_equal(scored.flows[DECISIONS], pd.read_parquet(tmp_path / "out.parquet")[DECISIONS])
    assert scored.incidents["title"].tolist() == pd.read_json(tmp_path / "out.jsonl", lines=True)["title"].tolist()
    assert f"{loaded.evaluate(flows)}\n" == command("evaluate", path, flows)
    assert loaded.explain(frame, 7).details == json.loads(command("explain", path, flows, "--row", 7, "--json"))


def test_results_keep_a_frames_index_and_name_each_alerts_incident(model, frame):
    frame.loc["empty"] = None
    scored = model.score(frame)
    flows = scored.flows.join(frame["Label"])
    assert flows["label"].equals(flows["Label"].astype("str"))
    assert flows["alert"].any()
    assert flows["incident"].notna().equals(flows["alert"])
    assert flows["incident"].value_counts().to_dict() == scored.incidents["flows"].to_dict()
    features = model.explain(frame, 7).features
    assert features.loc["Flow Duration", "value"] == frame.loc[7, "Flow Duration"]


def test_a_frame_whose_rows_would_slip_is_refused_and_read_mends_it(model, frame, capsys):
    frame = frame.astype({"Flow Duration": object})
    frame.iloc[3, frame.columns.get_loc("Flow Duration")] = "long"
    for ask in (model.score, lambda frame: model.explain(frame, 7)):
        with pytest.raises(flowglass.InputError, match=r"not flows \(1 × unreadable value\)"):
            ask(frame)
    assert len(model.score(flowglass.read(frame)).flows) == len(frame) - 1
    assert "'long'" in capsys.readouterr().err


def test_an_evaluation_has_tables_that_agree(model, frame):
    evaluation = model.evaluate(frame)
    assert evaluation.confusion.to_numpy().sum() == evaluation.classes["support"].sum() == len(frame)
    assert evaluation.metrics.loc["false_positive_rate", "binary"] == evaluation.classes.loc["benign", "alerted"]
    assert repr(model).startswith("A trees model of")


def test_quiet_traffic_has_an_empty_table_of_incidents():
    scored = flowglass.score(pd.read_csv(io.StringIO(SOURCES["argus"].text())))
    assert scored.incidents.query("severity >= 'medium'").empty
    assert repr(scored).endswith("Alerts: 0. Incidents: 0.")


@pytest.mark.parametrize(
    ("mistake", "sentence"),
    [
        (lambda model, frame: model.explain(frame, 999), "exactly one flow"),
        (lambda model, frame: model.explain(pd.concat([frame, frame]), 7), "exactly one flow"),
        (lambda model, frame: model.explain(frame, 7, "sharp"), "no method"),
        (lambda model, frame: model.score(frame.iloc[:0]), "holds no flows"),
        (lambda model, frame: model.score(frame.iloc[:, :40]), "needs columns"),
        (lambda model, frame: flowglass.score(frame), "A model is needed"),
        (lambda model, frame: flowglass.read(pd.DataFrame({"a": [1], "b": [2]})), "match no known format"),
        (lambda model, frame: flowglass.read(pd.DataFrame()), "match no known format"),
        (lambda model, frame: flowglass.read("absent.csv"), "no file or folder"),
        (lambda model, frame: flowglass.train(frame, recipie="trees"), "recipie"),
    ],
)
def test_a_mistake_gets_a_sentence(model, frame, mistake, sentence):
    with pytest.raises((flowglass.InputError, ValueError), match=sentence):
        mistake(model, frame)
