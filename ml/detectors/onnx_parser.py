"""The fields of an ONNX file that decide whether it is safe, read without `onnx`, which is slow to import."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

FIELDS = {
    "ModelProto": {
        "graph": (7, "GraphProto"),
        "metadata_props": (14, "StringStringEntryProto[]"),
        "training_info": (20, "bytes[]"),
        "functions": (25, "bytes[]"),
    },
    "GraphProto": {
        "node": (1, "NodeProto[]"),
        "initializer": (5, "TensorProto[]"),
        "sparse_initializer": (15, "bytes[]"),
    },
    "NodeProto": {"op_type": (4, "string"), "attribute": (5, "AttributeProto[]"), "domain": (7, "string")},
    "AttributeProto": {
        "name": (1, "string"),
        "i": (3, "int64"),
        "t": (5, "TensorProto[]"),
        "g": (6, "bytes[]"),
        "floats": (7, "float[]"),
        "ints": (8, "int64[]"),
        "tensors": (10, "TensorProto[]"),
        "graphs": (11, "bytes[]"),
        "sparse_tensor": (22, "bytes[]"),
        "sparse_tensors": (23, "bytes[]"),
    },
    "TensorProto": {"external_data": (13, "bytes[]"), "data_location": (14, "int64[]")},
    "StringStringEntryProto": {"key": (1, "string")},
}
"""Each field's number in onnx.proto, and its type. One read as a list shows every occurrence, not only the last."""


def outline_of(content: bytes) -> Any:
    return _model_class().FromString(content)


@cache
def _model_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto")
    for message, fields in FIELDS.items():
        described = file.message_type.add(name=message)
        for name, (number, stated) in fields.items():
            kind = stated.removesuffix("[]")
            label = field.LABEL_OPTIONAL if kind == stated else field.LABEL_REPEATED
            typed = {"type_name": kind} if kind in FIELDS else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelProto"))
