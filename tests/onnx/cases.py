"""A case is a job with the outputs that it must give. This module makes one from an ONNX graph."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

Array = NDArray[Any]
Json = dict[str, Any]

DTYPES: dict[int, str] = {
    TensorProto.BOOL: "bool",
    TensorProto.INT8: "i8",
    TensorProto.INT16: "i16",
    TensorProto.INT32: "i32",
    TensorProto.INT64: "i64",
    TensorProto.UINT8: "u8",
    TensorProto.UINT16: "u16",
    TensorProto.UINT32: "u32",
    TensorProto.UINT64: "u64",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT: "f32",
    TensorProto.DOUBLE: "f64",
}
DTYPE_ATTRIBUTES = {"to", "stash_type", "softmax_precision"}


@dataclass
class Case:
    name: str
    wave: Json
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    # A float may be off by `absolute + relative * abs(expected)`.
    relative: float
    absolute: float

    def json(self) -> Json:
        inputs = {name: packed(array) for name, array in self.inputs.items()}
        return {
            "name": self.name,
            "job": {"wave": self.wave, "inputs": inputs},
            "outputs": {name: spelled(array) for name, array in self.outputs.items()},
            "relative": self.relative,
            "absolute": self.absolute,
        }


def tensor_type(array: Array) -> Json:
    return {"dtype": DTYPES[helper.np_dtype_to_tensor_dtype(array.dtype)], "shape": array.shape}


def packed(array: Array) -> Json:
    return tensor_type(array) | {"base64": base64.b64encode(array.tobytes()).decode()}


def spelled(array: Array) -> Json:
    """The tensor as a reply would give it."""
    if array.dtype.kind in "biu":
        return tensor_type(array) | {"data": array.ravel().tolist()}
    # NumPy prints an f32 with just enough digits, which halves the file.
    floats = array if array.dtype == np.float64 else array.astype(np.float32)
    return tensor_type(array) | {"data": [number(float(str(x))) for x in floats.ravel()]}


def number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def wave(graph: GraphProto) -> Json:
    return {
        "inputs": [value.name for value in graph.input],
        "constants": {t.name: packed(numpy_helper.to_array(t)) for t in graph.initializer},
        "nodes": [node(each) for each in graph.node],
        "outputs": [value.name for value in graph.output],
    }


def node(proto: NodeProto) -> Json:
    attrs = {each.name: attribute(each) for each in proto.attribute}
    return {"op": proto.op_type, "in": list(proto.input), "out": list(proto.output), "attrs": attrs}


def attribute(proto: AttributeProto) -> object:
    match helper.get_attribute_value(proto):
        case int(code) if proto.name in DTYPE_ATTRIBUTES:
            return DTYPES[code]
        case float(value):
            return number(value)
        case bytes(text):
            return text.decode()
        case TensorProto() as tensor:
            return packed(numpy_helper.to_array(tensor))
        case GraphProto() as graph:
            return wave(graph)
        case other:
            return other
