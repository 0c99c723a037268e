import io
import json
import zipfile

import numpy as np
import onnx
import pytest

from ml.errors import InputError
from ml.models.archive import MANIFEST, load_model, save_model

GRAPH = "cnn-gru/network.onnx"


@pytest.fixture
def path(trained, tmp_path):
    save_model(trained("hybrid").model, trained("hybrid").report, tmp_path / "model.flowglass")
    return tmp_path / "model.flowglass"


def rewrite(path, member, change):
    """Replace one member of the archive by what `change` makes of it, or drop it if that is None."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


def stating(**fields):
    return lambda content: json.dumps(json.loads(content) | fields)


def holding(array):
    saved = io.BytesIO()
    np.save(saved, array)
    return lambda content: saved.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: b"a,b\n1,2\n",
        lambda whole: whole[:-5000],
        lambda whole: whole[:90] + whole[91:],
    ],
    ids=["empty", "unrelated", "cut off", "a byte lost"],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged or is not a Flowglass model"):
        load_model(path)


@pytest.mark.parametrize(
    ("member", "change"),
    [
        (GRAPH, lambda content: None),
        (GRAPH, lambda content: content[:1000]),
        (MANIFEST, stating(features=[{"column": "duration"}])),
        (MANIFEST, stating(classes=["benign", "flood"])),
        (MANIFEST, stating(detectors={"magic": 1.0})),
        ("calibration.npy", holding(np.zeros((10, 1)))),
        ("calibration.npy", holding(np.full((10, 2), np.nan))),
        ("benign.npy", holding(np.array([{}]))),
        ("benign.npy", holding(np.zeros((10, 1)))),
        ("background.npy", holding(np.zeros((0, 5)))),
        ("trained-on.npy", holding(np.zeros(0))),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(path, member, change):
    rewrite(path, member, change)
    with pytest.raises(InputError, match=r"damaged|pickled objects"):
        load_model(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, MANIFEST, stating(format_version=99))
    with pytest.raises(InputError, match="upgrade Flowglass"):
        load_model(path)


def test_a_graph_that_points_at_another_file_is_refused(path):
    def pointing(content):
        graph = onnx.load_from_string(content)
        graph.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
        return graph.SerializeToString()

    load_model(path)
    rewrite(path, GRAPH, pointing)
    with pytest.raises(InputError, match="files outside itself"):
        load_model(path)
