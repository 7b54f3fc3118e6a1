"""The cases of `operator_cases` in ONNX Runtime on the CPU, with their tensors bound beforehand."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper

from harness.client import Json
from harness.operator_cases import CASES, Case, Operand, elements
from harness.peers import onnx_runtime
from harness.peers.onnx_runtime import DTYPES, EVERY_CORE
from harness.timing import Array, briefly, spread

# Their later operands are given as weights, which it rearranges once and for all.
WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# The first that has `Attention`.
OPSET = 23


def start() -> None:
    _units()


@cache
def _units() -> Array:
    """What fill.wgsl writes."""

    def hashed(positions: NDArray[np.uint32]) -> Array:
        mixed = positions * np.uint32(2654435761)
        return ((mixed ^ mixed >> 15) * np.uint32(2246822519) >> 8).astype(np.float32) / 2**24

    most = max(elements(operand) for case in CASES for operand in case.operands)
    with ThreadPoolExecutor() as threads:
        parts = np.array_split(np.arange(most, dtype=np.uint32), 256)
        return np.concatenate(list(threads.map(hashed, parts)))


@cache
def _draw(operand: Operand) -> NDArray[Any]:
    drawn = _units()[: elements(operand)] * np.float32(operand.span)
    drawn += np.float32(operand.low)
    return drawn.astype(DTYPES[operand.dtype], copy=False).reshape(operand.shape)


def _node(node: Json, case: Case, constants: dict[str, NDArray[Any]]) -> NodeProto:
    """A wave's node in standard ONNX."""
    op, inputs, outputs, attrs = node["op"], node["in"], node["out"], dict(node["attrs"])
    if "to" in attrs:
        attrs["to"] = onnx_runtime.element_type(attrs["to"])
    if "axes" in attrs:
        constants["axes"], inputs = np.array(attrs.pop("axes")), [*inputs, "axes"]
    if op == "Sort":
        constants["all"] = np.array(case.operands[0].shape[-1:])
        op, inputs, attrs = "TopK", [*inputs, "all"], {"largest": 0}
    return helper.make_node(op, inputs, [*outputs, "origins"] if op == "TopK" else outputs, **attrs)


def run(position: int, samples: int) -> tuple[float, Array]:
    """The median time of a call in µs, and samples of the result."""
    case = CASES[position]
    inputs = dict(zip("abcde", map(_draw, case.operands), strict=False))
    constants = {name: onnx_runtime.literal(given) for name, given in case.constants.items()}
    if case.nodes[-1]["op"] in WEIGHTED:
        constants |= {name: inputs.pop(name) for name in list(inputs)[1:]}
    nodes = [_node(node, case, constants) for node in case.nodes]
    operands = zip(inputs, case.operands, strict=False)
    types = {name: {"dtype": operand.dtype, "shape": operand.shape} for name, operand in operands}
    session = onnx_runtime.of_nodes(nodes, types, ["y"], constants, EVERY_CORE, OPSET)
    bound = session.io_binding()
    for name, array in inputs.items():
        bound.bind_cpu_input(name, array)
    bound.bind_output("y")

    def call() -> float:
        began = time.perf_counter()
        session.run_with_iobinding(bound)
        return (time.perf_counter() - began) * 1e6

    time_us = statistics.median(briefly(call))
    result = bound.get_outputs()[0].numpy().ravel()
    if case.nodes[-1]["op"] == "DFT":
        # Its own answer is 2% off at 48,000 points.
        signals = inputs["a"].view(np.complex64)[..., 0]
        result = np.fft.fft(signals).astype(np.complex64).view(np.float32).ravel()
    return time_us, result[spread(result.size, samples)].astype(np.float64)
