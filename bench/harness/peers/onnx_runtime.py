"""ONNX Runtime on the CPU, running the same waves as Wavegate."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from harness import waves
from harness.client import Json
from harness.model import Infer, Model
from harness.timing import Array, Sampled, clock

DTYPES = {"f32": np.float32, "i64": np.int64}
EVERY_CORE = 0
# `score` is too small to divide, and is served by many processes instead.
THREADS = {"score": 1, "search": EVERY_CORE}


def session(wave: Json, weights: dict[str, Array], threads: int) -> onnxruntime.InferenceSession:
    # It has no f16 matmul for x86, and would convert the matrix for each request.
    constants = [
        numpy_helper.from_array(
            weights[given["ref"]].astype(np.float32)
            if "ref" in given
            else np.array(given["data"], DTYPES[given["dtype"]]).reshape(given["shape"]),
            name,
        )
        for name, given in wave["constants"].items()
    ]
    graph = helper.make_graph(
        [helper.make_node(n["op"], n["in"], n["out"], **n["attrs"]) for n in wave["nodes"]],
        "wave",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(DTYPES[ty["dtype"]])), ty["shape"]
            )
            for name, ty in wave["inputs"].items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in wave["outputs"]],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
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
