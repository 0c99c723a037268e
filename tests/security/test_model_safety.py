"""A model file can run no code and read no file. The crafted files here point only at the test's own folder."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

from app.cli import main
from ml.detectors import onnx_parser
from ml.errors import InputError
from ml.models import safety
from ml.models.archive import load_model, load_report
from tests.readers.sources import SOURCES

GRAPH, WEIGHTS = "dense/network.onnx", "dense/keras-weights.npz"


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def saved(*arrays):
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array)
    return file.getvalue()


def external():
    tensor = TensorProto(name="y", data_type=TensorProto.UINT8, dims=[6], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="private")
    return tensor


def graph(*nodes, **parts):
    return helper.make_graph(nodes, "graph", [], [helper.make_empty_tensor_value_info("y")], **parts)


def holding(*nodes, functions=(), metadata=None, **parts):
    model = helper.make_model(graph(*nodes, **parts), functions=functions)
    helper.set_model_props(model, metadata or {})
    return {GRAPH: model.SerializeToString()}


def node(kind, **attributes):
    return helper.make_node(kind, [], ["y"], **attributes)


def trees(**changed):
    stated = {"nodes_featureids": [0], "target_ids": [0], "n_targets": 1} | changed
    return node("TreeEnsembleRegressor", domain="ai.onnx.ml", **stated)


READS = node("Constant", value=external())
SPARSE = helper.make_sparse_tensor(external(), external(), [6])
PICKLED = saved(np.array([Touches()]))
CRAFTED = {
    "external weights": (holding(initializer=[external()]), "files outside itself"),
    "external constant": (holding(READS), "files outside itself"),
    "external list": (holding(node("Constant", values=[external()])), "files outside itself"),
    "external, in a second graph field": ({GRAPH: holding(READS)[GRAPH] + holding()[GRAPH]}, "files outside itself"),
    "sparse weights": (holding(sparse_initializer=[SPARSE]), "sparse"),
    "sparse constant": (holding(node("Constant", sparse_value=SPARSE)), "sparse"),
    "subgraph": (holding(node("If", then_branch=graph(READS))), "subgraph"),
    "subgraphs": (holding(node("Add", bodies=[graph(READS)])), "subgraph"),
    "function": (holding(functions=[helper.make_function("", "Add", [], ["y"], [READS], [])]), "function"),
    "custom operator": (holding(node("PyOp", domain="ai.onnx.contrib")), "ai.onnx.contrib PyOp"),
    "operator that loads a file": (holding(node("EPContext", domain="com.microsoft")), "EPContext"),
    "familiar name in another domain": (holding(node("Add", domain="elsewhere")), "elsewhere Add"),
    "runtime settings": (holding(metadata={"ort_config": "{}"}), "settings for ONNX Runtime"),
    "runtime's own format": ({GRAPH: b"\x12\x06..ORTM"}, "format other than ONNX"),
    "tree before its input": (holding(trees(nodes_featureids=[-9])), "point outside"),
    "tree past its output": (holding(trees(target_ids=[1])), "point outside"),
    "pickled array": ({"benign.npy": PICKLED}, "pickled"),
    "pickled second array": ({"known-flows.npy": saved(np.zeros(2)) + PICKLED}, "pickled"),
    "pickled weights": ({WEIGHTS: zipped({"arr_0.npy": PICKLED})}, "pickled"),
    "pickle before weights": ({WEIGHTS: pickle.dumps(Touches()) + zipped({})}, "not plain arrays"),
    "Keras model as weights": ({WEIGHTS: zipped({"config.json": json.dumps({"class_name": "Lambda"})})}, "not plain"),
    **{name: ({name: b""}, "a file named") for name in ("a.keras", "a.h5", "a.pkl", "../a.npy", "/a.npy", "a\\b.npy")},
    "many files": ({f"{number}.json": b"" for number in range(2001)}, "more than 2,000"),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("private").write_text("secret")
    yield Path("crafted.flowglass")
    assert not Path("touched").exists()


@pytest.mark.parametrize(("members", "reason"), CRAFTED.values(), ids=CRAFTED)
def test_a_crafted_model_is_refused_before_any_library_acts_on_it(path, members, reason):
    path.write_bytes(zipped(members))
    for load in (load_model, load_report):
        with pytest.raises(InputError, match=reason):
            load(path)


@pytest.mark.parametrize(
    "command",
    [
        "score flows.csv --model crafted.flowglass --out out.csv",
        "evaluate crafted.flowglass flows.csv",
        "explain crafted.flowglass flows.csv --row 0",
        "adapt recalibrate crafted.flowglass flows.csv --out out.flowglass",
    ],
)
def test_every_command_checks_its_model(path, command):
    path.write_bytes(zipped(holding(READS)))
    Path("flows.csv").write_text(SOURCES["nfdump"].text())
    result = CliRunner().invoke(main, command.split())
    assert (result.exit_code, "files outside itself" in result.output) == (1, True), result.output


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (zipped({"a.npy": saved(np.zeros(1 << 18))}), "unpacks to more"),
        (zipped({f"{name}.npz": zipped({"a.npy": saved(np.zeros(1 << 16))}) for name in "ab"}), "unpacks to more"),
        (zipped({"report.json": " " * 5000}), "JSON file of more"),
        (zipped({"a.json": "{}"}, zipfile.ZIP_BZIP2), "other than deflate"),
        (zipped({"a.json": "", "b.json": ""}).replace(b"b.json", b"a.json"), "two files of one name"),
    ],
    ids=["large", "large inside weights", "large JSON", "bzip2", "twice"],
)
def test_an_archive_past_a_limit_is_refused(path, monkeypatch, content, reason):
    monkeypatch.setattr(safety, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(safety, "MAX_JSON_BYTES", 1 << 12)
    path.write_bytes(content)
    with pytest.raises(InputError, match=reason):
        load_model(path)


def test_content_that_belies_its_stated_size_is_damage():
    honest = zipfile.ZipFile(io.BytesIO(zipped({"a.json": "{}"}))).infolist()[0]
    longer = zipfile.ZipFile(io.BytesIO(zipped({"a.json": "{}" + " " * 10**6})))
    longer.infolist()[0].file_size, longer.infolist()[0].CRC = honest.file_size, honest.CRC
    with pytest.raises(zipfile.BadZipFile):
        safety.check_archive(longer, "model")
    promising = saved(np.zeros(1)).replace(b"(1,), }     ", b"(999999,), }")
    with pytest.raises(ValueError, match="cut off"):
        safety.check_archive(zipfile.ZipFile(io.BytesIO(zipped({"a.npy": promising}))), "model")


def test_the_outline_agrees_with_onnx_and_misses_no_way_to_a_tensor():
    holders = {"TensorProto", "SparseTensorProto", "GraphProto", "NodeProto", "AttributeProto", "FunctionProto"}
    for message, outlined in onnx_parser.FIELDS.items():
        fields = getattr(onnx, message).DESCRIPTOR.fields_by_name
        assert {name: fields[name].number for name in outlined} == {name: each[0] for name, each in outlined.items()}
        assert {name for name, each in fields.items() if getattr(each.message_type, "name", "") in holders} <= {
            *outlined
        }
