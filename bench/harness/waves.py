"""The workloads as waves, in plain operators."""

import math
from collections.abc import Mapping, Sequence

from harness.client import Json

TOP = 10
RATE = 0.02
VOLATILITY = 0.3
TOLERANCE = 1e-3


def node(op: str, inputs: str, outputs: str, **attrs: object) -> Json:
    return {"op": op, "in": inputs.split(), "out": outputs.split(), "attrs": attrs}


def scalar(dtype: str, value: float) -> Json:
    return {"dtype": dtype, "shape": [], "data": [value]}


def integers(values: Sequence[int]) -> Json:
    return {"dtype": "i64", "shape": [len(values)], "data": list(values)}


def rows_of(width: int) -> Json:
    return {"x": {"dtype": "f32", "shape": ["n", width]}}


def score(widths: Sequence[int]) -> Json:
    """An MLP over the stored tensors `w0`, `b0`, `w1` and so on."""
    layers = range(len(widths) - 1)
    nodes = []
    for layer in layers:
        source = f"a{layer}" if layer else "x"
        nodes.append(node("Gemm", f"{source} w{layer} b{layer}", f"h{layer}"))
        if layer == layers[-1]:
            nodes.append(node("Softmax", f"h{layer}", "y", axis=-1))
        else:
            nodes.append(node("Relu", f"h{layer}", f"a{layer + 1}"))
    constants = {f"{kind}{layer}": {"ref": f"{kind}{layer}"} for layer in layers for kind in "wb"}
    return {"inputs": rows_of(widths[0]), "constants": constants, "nodes": nodes, "outputs": ["y"]}


def search(width: int) -> Json:
    """The rows of the stored tensor `corpus` that have the largest products with a query."""
    return {
        "inputs": rows_of(width),
        "constants": {"corpus": {"ref": "corpus"}, "k": integers([TOP])},
        "nodes": [
            node("CastLike", "x corpus", "query"),
            node("Gemm", "query corpus", "scores", transB=1),
            node("TopK", "scores k", "best y"),
        ],
        "outputs": ["y"],
    }


def price() -> Json:
    """Black-Scholes for a European call."""
    numbers = {
        "volatility": VOLATILITY,
        "drift": RATE + VOLATILITY**2 / 2,
        "minus_rate": -RATE,
        "root_half": math.sqrt(0.5),
        "half": 0.5,
        "one": 1.0,
    }
    nodes = [
        node("Sqrt", "years", "root"),
        node("Mul", "root volatility", "deviation"),
        node("Div", "spot strike", "ratio"),
        node("Log", "ratio", "moneyness"),
        node("Mul", "years drift", "growth"),
        node("Add", "moneyness growth", "distance"),
        node("Div", "distance deviation", "d1"),
        node("Sub", "d1 deviation", "d2"),
        *_normal_cdf("d1", "p1"),
        *_normal_cdf("d2", "p2"),
        node("Mul", "years minus_rate", "exponent"),
        node("Exp", "exponent", "discount"),
        node("Mul", "strike discount", "present"),
        node("Mul", "spot p1", "gain"),
        node("Mul", "present p2", "cost"),
        node("Sub", "gain cost", "y"),
    ]
    vector = {"dtype": "f32", "shape": ["n"]}
    return {
        "inputs": {"spot": vector, "strike": vector, "years": vector},
        "constants": {name: scalar("f32", value) for name, value in numbers.items()},
        "nodes": nodes,
        "outputs": ["y"],
    }


def _normal_cdf(z: str, p: str) -> list[Json]:
    return [
        node("Mul", f"{z} root_half", f"{z}_scaled"),
        node("Erf", f"{z}_scaled", f"{z}_erf"),
        node("Add", f"{z}_erf one", f"{z}_sum"),
        node("Mul", f"{z}_sum half", p),
    ]


def solve(size: int) -> Json:
    """x <- m x + b, from b, until no element moves by the tolerance."""
    body = {
        "inputs": {
            "turn": {"dtype": "i64", "shape": []},
            "x": {"dtype": "f32", "shape": [size, 1]},
        },
        "nodes": [
            node("MatMul", "m x", "product"),
            node("Add", "product b", "next"),
            node("Sub", "next x", "step"),
            node("Abs", "step", "length"),
            node("ReduceMax", "length", "longest", keepdims=0),
            node("GreaterOrEqual", "longest tolerance", "go_on"),
        ],
        "outputs": ["go_on", "next"],
    }
    return {
        "constants": {"max_turns": scalar("i64", 10_000), "tolerance": scalar("f32", TOLERANCE)},
        "nodes": [node("Repeat", "max_turns b", "y turns", body=body)],
        "outputs": ["y"],
    }


def matmul() -> Json:
    return {"nodes": [node("MatMul", "a b", "y")], "outputs": ["y"]}


def uniform(shape: Sequence[int], dtype: str, low: float, seed: int) -> Json:
    return {
        "constants": {
            "shape": integers(shape),
            "seed": scalar("i64", seed),
            "low": scalar("f32", low),
        },
        "nodes": [
            node("Random", "shape seed", "unit", distribution="uniform", dtype="f32"),
            node("Add", "unit low", "shifted"),
            node("Cast", "shifted", "y", to=dtype),
        ],
        "outputs": ["y"],
    }


def gather(indices: Mapping[int, list[int]]) -> Json:
    names = ["x", *(f"x{axis}" for axis in indices)]
    nodes = [
        node("Gather", f"{source} i{axis}", f"x{axis}", axis=axis)
        for source, axis in zip(names, indices, strict=False)
    ]
    return {
        "constants": {f"i{axis}": integers(chosen) for axis, chosen in indices.items()},
        "nodes": [*nodes, node("Cast", names[-1], "y", to="f32")],
        "outputs": ["y"],
    }
