"""Checks that a model file holds only JSON, plain arrays and graphs of arithmetic, which cannot run code or open files.

These checks run before any library loads the content.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from ml.detectors.onnx_parser import outline_of
from ml.errors import InputError
from ml.runtime import safe_zip

MAX_BYTES = 1 << 30
MAX_JSON_BYTES = 64 << 20
MAX_MEMBERS = 2_000
_NAME = re.compile(r"(\w[\w.-]*/)*(\w[\w.-]*\.(json|npy|npz|onnx))?", re.ASCII)
_ARITHMETIC = """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv Cos
    CumSum Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor GRU Gather Gelu Gemm GlobalAveragePool
    GlobalMaxPool Greater GreaterOrEqual HardSigmoid Identity IsInf IsNaN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax MatMul MatMulInteger Max MaxPool Mean Min Mul Neg Not Or PRelu Pad Pow QuantizeLinear
    Range Reciprocal ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    Reshape ReverseSequence Round Selu Shape Sigmoid Sign Sin Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum
    Tanh Tile TopK Transpose Unsqueeze Where
"""
OPERATORS = {("", name) for name in _ARITHMETIC.split()} | {("ai.onnx.ml", "TreeEnsembleRegressor")}
"""By domain and name. None loops, holds a subgraph or handles text."""


class _Unsafe(Exception):
    """Completes the sentence "The file ..., which a Flowglass model never does"."""


def check_archive(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse an archive that holds anything else. Damage raises the error of whichever library meets it."""
    try:
        for member, content in _unpacked(archive, MAX_BYTES):
            if member.endswith(".onnx"):
                _check_graph(content)
            elif member.endswith(".npy"):
                _check_arrays(content)
    except _Unsafe as unsafe:
        raise InputError(f"{name} {unsafe}, which a Flowglass model never does.") from None


def _unpacked(archive: zipfile.ZipFile, remaining: int) -> Iterator[tuple[str, bytes]]:
    """Every member, and every member of the weights inside, within one budget of bytes."""
    remaining -= _checked_size(archive, remaining)
    for member in archive.infolist():
        content = safe_zip.read_whole(archive, member)
        if not member.filename.endswith(".npz"):
            yield member.filename, content
            continue
        # NumPy detects a zip file by its first bytes and zipfile by its last, so the two could disagree.
        if not content.startswith(b"PK"):
            raise _Unsafe("holds weights that are not plain arrays")
        with zipfile.ZipFile(io.BytesIO(content)) as weights:
            remaining -= _checked_size(weights, remaining)
            for array in weights.infolist():
                if not array.filename.endswith(".npy"):
                    raise _Unsafe("holds weights that are not plain arrays")
                yield array.filename, safe_zip.read_whole(weights, array)


def _checked_size(archive: zipfile.ZipFile, remaining: int) -> int:
    members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise _Unsafe(f"holds more than {MAX_MEMBERS:,} files")
    if len(set(archive.namelist())) < len(members):
        raise _Unsafe("holds two files of one name")
    for member in members:
        if not _NAME.fullmatch(member.filename):
            raise _Unsafe(f"holds a file named {member.filename[:80]!r}")
        if member.compress_type not in safe_zip.STREAMABLE:
            raise _Unsafe("uses a compression other than deflate")
        if member.filename.endswith(".json") and member.file_size > MAX_JSON_BYTES:
            raise _Unsafe(f"holds a JSON file of more than {MAX_JSON_BYTES >> 20} MiB")
    if (size := sum(member.file_size for member in members)) > remaining:
        raise _Unsafe(f"unpacks to more than {MAX_BYTES >> 30} GiB")
    return size


def _check_arrays(content: bytes) -> None:
    """One array or several in a row, each with all the bytes that its header promises."""
    file = io.BytesIO(content)
    while file.tell() < len(content):
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, kind = read(file)
        if kind.hasobject:
            raise _Unsafe("holds pickled objects")
        if not all(0 <= length <= MAX_BYTES for length in shape) or not kind.itemsize:
            raise ValueError("an array has an impossible shape")
        if file.seek(math.prod(shape) * kind.itemsize, io.SEEK_CUR) > len(content):
            raise ValueError("an array is cut off")


def _check_graph(content: bytes) -> None:
    # ONNX Runtime would read these bytes in its own format, and not as the graph that is checked here.
    if content[4:8] == b"ORTM":
        raise _Unsafe("holds a graph in a format other than ONNX")
    model = outline_of(content)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    if model.functions or model.training_info or any(each.g or each.graphs for each in attributes):
        raise _Unsafe("holds a subgraph or a function")
    if model.graph.sparse_initializer or any(each.sparse_tensor or each.sparse_tensors for each in attributes):
        raise _Unsafe("holds a sparse tensor")
    tensors = [*model.graph.initializer, *(tensor for each in attributes for tensor in (*each.t, *each.tensors))]
    if any(any(tensor.data_location) or tensor.external_data for tensor in tensors):
        raise _Unsafe("refers to files outside itself")
    # This entry can give ONNX Runtime its settings, including paths to write to.
    if any(entry.key == "ort_config" for entry in model.metadata_props):
        raise _Unsafe("carries settings for ONNX Runtime")
    for node in model.graph.node:
        if (node.domain, node.op_type) not in OPERATORS:
            operator = f"{node.domain} {node.op_type}".strip()
            raise _Unsafe(f"uses the operator {operator[:80]!r}")
        if node.domain:
            _check_trees(node)


def _check_trees(node: Any) -> None:
    """Check the indexes, since compiled code uses them without bounds checks."""
    by_name = {attribute.name: attribute for attribute in node.attribute}
    features, targets = by_name["nodes_featureids"].ints, by_name["target_ids"].ints
    inside = (
        min(features) >= 0 and min(targets) >= 0 and max(features) < 1 << 24 and max(targets) < by_name["n_targets"].i
    )
    if not inside or len(by_name) < len(node.attribute):
        raise _Unsafe("holds trees that point outside their inputs or outputs")
