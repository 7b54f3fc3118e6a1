"""ONNX Runtime on the CPU, running the same waves as Wavegate."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from harness import waves
from harness.client import Json
from harness.model import Infer, Model
from harness.timing import Array, Sampled, clock

DTYPES = {"f16": np.float16, "f32": np.float32, "i64": np.int64}
EVERY_CORE = 0
# `score` is too small to divide, and is served by many processes instead.
THREADS = {"score": 1, "search": EVERY_CORE}


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(DTYPES[dtype]))


def literal(given: Json) -> NDArray[Any]:
    return np.array(given["data"], DTYPES[given["dtype"]]).reshape(given["shape"])


def session(wave: Json, weights: dict[str, Array], threads: int) -> onnxruntime.InferenceSession:
    # It has no f16 matmul for x86, and would convert the matrix for each request.
    constants = {
        name: weights[given["ref"]].astype(np.float32) if "ref" in given else literal(given)
        for name, given in wave["constants"].items()
    }
    nodes = [helper.make_node(n["op"], n["in"], n["out"], **n["attrs"]) for n in wave["nodes"]]
    return of_nodes(nodes, wave["inputs"], wave["outputs"], constants, threads)


def of_nodes(
    nodes: list[NodeProto],
    inputs: Json,
    outputs: list[str],
    constants: dict[str, NDArray[Any]],
    threads: int,
    opset: int = 21,
) -> onnxruntime.InferenceSession:
    graph = helper.make_graph(
        nodes,
        "wave",
        [
            helper.make_tensor_value_info(name, element_type(ty["dtype"]), ty["shape"])
            for name, ty in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def load(model: Model) -> Infer:
    run = session(model.wave(), model.weights(), THREADS[model.name]).run
    return lambda x: run(None, {"x": x})[0]


def start() -> None:
    """Importing this module is all that it needs."""


def price(elements: int, indices: list[int]) -> Sampled:
    wave, random = waves.price(), np.random.default_rng(0)
    inputs = {name: random.random(elements, np.float32) + 0.5 for name in wave["inputs"]}
    run = session(wave, {}, EVERY_CORE).run
    timing = clock(lambda: run(None, inputs))
    return timing, [vector[indices] for vector in (*inputs.values(), *run(None, inputs))]


def infer(model: Model, x: Array, columns: list[int]) -> Sampled:
    run = session(model.wave(), model.weights(), EVERY_CORE).run
    return clock(lambda: run(None, {"x": x})), [run(None, {"x": x})[0][:, columns]]
