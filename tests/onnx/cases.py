"""A case is a model or a wave, with inputs and the outputs that it must give."""

import base64
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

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


@dataclass
class Case:
    name: str
    # A model, the name of its file beside the cases, or an inline wave.
    program: ModelProto | str | Json
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    # A float may be off by `absolute + relative * abs(expected)`.
    relative: float
    absolute: float

    def json(self) -> Json:
        inputs = {name: packed(array) for name, array in self.inputs.items()}
        case: Json = {"name": self.name, "job": {"wave": self.name, "inputs": inputs}}
        if isinstance(self.program, ModelProto):
            case["model"] = base64.b64encode(self.program.SerializeToString()).decode()
        elif isinstance(self.program, str):
            case["file"] = self.program
        else:
            case["job"]["wave"] = self.program
        return case | {
            "outputs": {name: spelled(array) for name, array in self.outputs.items()},
            "relative": self.relative,
            "absolute": self.absolute,
        }


def write(path: Path, cases: Iterable[Case]) -> None:
    lines = [json.dumps(case.json(), separators=(",", ":"), allow_nan=False) for case in cases]
    path.write_text("\n".join(lines) + "\n")
    print(f"{path}: {len(lines)} cases")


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
