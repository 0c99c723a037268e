"""The commands that make, test and question models, run as a user runs them."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from tests.synthetic import CLASSES, cicids_frame, write_cicids

RUN = "from app.cli import main; main()"
WITHOUT_TENSORFLOW = f"import sys; sys.modules.update(tensorflow=None, keras=None); {RUN}"


def flowglass(*arguments, program=WITHOUT_TENSORFLOW):
    """Run a command in a process where importing TensorFlow fails, unless another program is given."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def answer(*arguments):
    result = flowglass(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    write_cicids(folder / "train.csv", 1500)
    write_cicids(folder / "test.csv", 300, seed=1)
    return folder


@pytest.fixture(scope="module")
def training(folder):
    choices = ["--recipe", "ensemble", "--selector", "forest", "--keep", 8, "--balancer", "none", "--epochs", 4]
    parts = ["--without", "lstm", "--without", "gate", "--without", "attention"]
    return flowglass("train", folder / "train.csv", "--out", folder / "model", *choices, *parts, "--json", program=RUN)


@pytest.fixture
def model(folder, training):
    assert training.returncode == 0, training.stderr
    return folder / "model"


def test_train_prints_json_and_only_its_own_sentences(training):
    assert json.loads(training.stdout)["binary"]["metrics"]["recall"] > 0.9
    assert training.stderr.startswith("1,0")
    assert not any(word in training.stderr.lower() for word in ("warning", "onednn", "tensorflow", "absl"))


def test_select_keeps_the_best_features(folder):
    selection = answer("select", folder / "train.csv", "--keep", 3)
    assert selection["kept"] == list(selection["importances"])[:3]
    assert not any("Flag" in name or "IAT" in name for name in selection["kept"])


def test_evaluate_counts_every_class(model, folder):
    evaluation = answer("evaluate", model, folder / "test.csv")
    support = {row["name"]: row["support"] for row in evaluation["multiclass"]["classes"] if row["support"]}
    assert (len(support), sum(support.values())) == (len(CLASSES), 300)
    assert evaluation["multiclass"]["metrics"]["accuracy"] > 0.9


def test_removing_the_label_column_changes_no_score(model, folder):
    cicids_frame(300, seed=1).drop(columns="Label").to_csv(folder / "bare.csv", index=False)
    scored = []
    for name in ("test", "bare"):
        result = flowglass("score", folder / f"{name}.csv", "--model", model, "--out", folder / f"{name}.parquet")
        assert result.returncode == 0, result.stderr
        scored.append(pd.read_parquet(folder / f"{name}.parquet", columns=["alert", "score", "family", "pathway"]))
    assert scored[0]["alert"].any()
    pd.testing.assert_frame_equal(*scored, check_exact=True)


def test_explain_names_the_files_own_columns_and_values(model, folder):
    explanation = answer("explain", model, folder / "test.csv", "--row", 7, "--method", "lime")
    flow = cicids_frame(300, seed=1).iloc[7]
    assert len(explanation["features"]) == 8
    assert all(feature["value"] == pytest.approx(flow[feature["column"]]) for feature in explanation["features"])


def test_explain_refuses_a_row_past_the_end_in_one_line(model, folder):
    result = flowglass("explain", model, folder / "test.csv", "--row", 300)
    assert result.returncode
    assert "has 300 flows" in result.stderr
    assert len(result.stderr.splitlines()) == 1
