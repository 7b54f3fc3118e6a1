"""Random uses of the operators whose settings ONNX's node tests cover thinly or not at all."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnxruntime
from cases import Array, Case, Json
from onnx import ModelProto, ValueInfoProto, defs, helper, parser

T = TypeVar("T")
OPSET = 23
IR_VERSION = 11
# Of the element, and of the largest element, since sums cancel.
TOLERANCE = 2e-5


class Dice:
    def __init__(self, seed: Sequence[int]) -> None:
        self.generator = np.random.default_rng(seed)

    def roll(self, least: int, most: int) -> int:
        return int(self.generator.integers(least, most + 1))

    def pick(self, *choices: T) -> T:
        return choices[self.roll(0, len(choices) - 1)]

    def ints(self, least: Any, most: Any, *shape: Any) -> Array:
        return np.asarray(self.generator.integers(least, np.add(most, 1), shape or None))

    def floats(self, *shape: Any) -> Array:
        return self.generator.standard_normal(shape, np.float32)


@dataclass
class Use:
    operator: str
    inputs: list[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    # The right outputs, or how many to ask ONNX Runtime for.
    outputs: list[Array] | int = 1
    opset: int = OPSET


def window(dice: Dice) -> tuple[Array, Array, dict[str, Any]]:
    """The extents of an image and of a kernel, and how the kernel slides."""
    rank = dice.roll(1, 3)
    kernel = dice.ints(1, 3, rank)
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": dice.ints(1, 3, rank)}
    if dice.roll(0, 3):
        attributes["pads"] = dice.ints(0, np.tile(kernel, 2) - 1)
        attributes["dilations"] = dice.ints(1, 2, rank)
    else:
        attributes["auto_pad"] = dice.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = np.minimum(attributes["strides"], kernel)
    return dice.ints(5, 7, rank), kernel, attributes


def conv(dice: Dice) -> Use:
    space, kernel, attributes = window(dice)
    groups, channels, filters = dice.roll(1, 3), dice.pick(1, 1, 3), dice.pick(1, 1, 4)
    x = dice.floats(dice.roll(1, 2), groups * channels, *space)
    weights, bias = dice.floats(groups * filters, channels, *kernel), dice.floats(groups * filters)
    return Use("Conv", [x, weights, bias], attributes | {"group": groups})


def conv_transpose(dice: Dice) -> Use:
    space, kernel, attributes = window(dice)
    groups, channels, filters = dice.ints(1, 2, 3).tolist()
    if "pads" in attributes:
        attributes["output_padding"] = dice.ints(0, attributes["strides"] - 1)
    x = dice.floats(dice.roll(1, 2), groups * channels, *(space - 2))
    weights, bias = dice.floats(groups * channels, filters, *kernel), dice.floats(groups * filters)
    return Use("ConvTranspose", [x, weights, bias], attributes | {"group": groups})


def max_pool(dice: Dice) -> Use:
    space, _, attributes = window(dice)
    attributes["ceil_mode"] = dice.roll(0, 1) if "pads" in attributes else 0
    attributes["storage_order"] = dice.roll(0, 1)
    return Use("MaxPool", [dice.floats(2, 2, *space).round()], attributes, outputs=2)


def average_pool(dice: Dice) -> Use:
    space, _, attributes = window(dice)
    attributes["ceil_mode"] = dice.roll(0, 1) if "pads" in attributes else 0
    attributes["count_include_pad"] = dice.roll(0, 1)
    return Use("AveragePool", [dice.floats(2, 2, *space)], attributes)


def resize(dice: Dice) -> Use:
    mode = dice.pick("nearest", "linear", "cubic")
    transformation = dice.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    # Powers of two keep the sampled places exact, so that both sides break ties alike.
    sizes = np.array([2, 3, dice.pick(1, 2, 17), dice.pick(3, 5, 9)])
    if transformation != "align_corners":
        sizes = np.array([2, 3, dice.pick(1, 2, 16), dice.pick(4, 8)])
    return Use("Resize", [dice.floats(2, 3, 6, 7), None, None, sizes], attributes)


def pad(dice: Dice) -> Use:
    mode = dice.pick("constant", "reflect", "edge", "wrap")
    x, pads = dice.floats(*dice.ints(1, 4, 2)), dice.ints(0, 9, 2, 2)
    expected = np.pad(x, pads.T, mode)  # type: ignore[call-overload]
    return Use("Pad", [x, pads.ravel()], {"mode": mode}, [expected])


def slices(dice: Dice) -> Use:
    starts, ends = dice.ints(-6, 7, 2), dice.ints(-8, 8, 2)
    steps = np.array([dice.pick(-3, -1, 1, 2), dice.pick(-1, 1)])
    return Use("Slice", [dice.floats(6, 2, 7), starts, ends, np.array([-1, 0]), steps])


def scatter(dice: Dice) -> Use:
    attributes = {"reduction": dice.pick("none", "add", "mul", "max", "min")}
    x = dice.floats(3, 4, 5)
    if dice.roll(0, 1):
        inputs: list[Array | None] = [x, dice.ints(-4, 3, 2, 9, 4), dice.floats(2, 9, 4)]
        return Use("ScatterElements", inputs, attributes | {"axis": 1})
    depth = dice.roll(1, 3)
    indices, updates = dice.ints(0, 2, 2, 6, depth), dice.floats(2, 6, *x.shape[depth:])
    return Use("ScatterND", [x, indices, updates], attributes)


def gather_nd(dice: Dice) -> Use:
    indices = dice.ints(-3, 2, 3, 2, dice.roll(1, 3))
    return Use("GatherND", [dice.floats(3, 4, 5, 3), indices], {"batch_dims": dice.roll(0, 1)})


def einsum(dice: Dice) -> Use:
    extents = dict(zip("abcde", dice.ints(1, 4, 5), strict=True))
    terms = ["".join(dice.pick(*"abcde") for _ in range(3)) for _ in range(dice.roll(1, 3))]
    operands = [dice.floats(*dice.pick((), (1,), (2, 3)), *map(extents.get, t)) for t in terms]
    kept = [label for label in "cadbe" if label in "".join(terms) and dice.roll(0, 1)]
    equation = ",".join(f"...{term}" for term in terms) + dice.pick("", f"->{''.join(kept)}...")
    expected = np.asarray(np.einsum(equation, *operands))
    return Use("Einsum", [*operands], {"equation": equation}, [expected])


def dft(dice: Dice) -> Use:
    length = dice.pick(1, 7, 37, 74, 96, 211, 1024, 2310)
    inverse, onesided = dice.roll(0, 1), dice.roll(0, 1)
    x = dice.floats(length + dice.roll(0, 3), 2, 1 if onesided and not inverse else 2)
    x = x[: dice.pick(len(x), len(x) // 2 + 1)]
    signal = x[..., 0].astype(np.float64) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)
    y = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")(signal, length, 0)
    expected = np.stack([y] if inverse and onesided else [y.real, y.imag], -1).astype(np.float32)
    attributes = {"inverse": inverse, "onesided": onesided}
    return Use("DFT", [x, np.array(length), np.array(0)], attributes, [expected])


def sort(dice: Dice) -> Use:
    x = (dice.floats(3, dice.pick(0, 1, 33, 700)) * 3).round()
    axis, descending = dice.roll(0, 1), dice.roll(0, 1)
    order = np.argsort(-x if descending else x, axis, kind="stable")
    expected = [np.take_along_axis(x, order, axis), order]
    return Use("Sort", [x], {"axis": axis, "descending": descending}, expected)


def near_zero(dice: Dice) -> Use:
    x = dice.floats(9) * np.float32(10.0 ** -dice.roll(1, 20))
    operator, function = dice.pick(("Log1p", np.log1p), ("Expm1", np.expm1))
    return Use(operator, [x], {}, [function(x)])


def split_mix(word: int) -> int:
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        word = (word ^ word >> shift) * factor % 2**64
    return word


def random(dice: Dice) -> Use:
    seed, offset = dice.roll(0, 2**62), dice.pick(0, 5, 2**40)
    name, dtype, bits = dice.pick(("f16", "e", 11), ("f32", "f", 24), ("f64", "d", 53))
    states = [split_mix(seed) + (offset + at + 1) * 0x9E3779B97F4A7C15 for at in range(6)]
    draws = [math.ldexp(split_mix(state % 2**64) >> 64 - bits, -bits) for state in states]
    inputs: list[Array | None] = [np.array([2, 3]), np.array(seed), np.array(offset)]
    return Use("Random", inputs, {"dtype": name}, [np.array(draws, dtype).reshape(2, 3)])


def recurrent(dice: Dice) -> Use:
    operator, gates, states = dice.pick(("LSTM", 4, 2), ("GRU", 3, 1))
    direction, count = dice.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    length, batch, width, hidden = dice.ints(1, 5, 4).tolist()
    inputs: list[Array | None] = [
        dice.floats(length, batch, width),
        dice.floats(count, gates * hidden, width),
        dice.floats(count, gates * hidden, hidden),
        dice.pick(None, dice.floats(count, 2 * gates * hidden)),
        dice.pick(None, dice.ints(1, length, batch).astype(np.int32)),
        *(dice.floats(count, batch, hidden) for _ in range(states)),
    ]
    attributes = {"direction": direction, "hidden_size": hidden}
    if operator == "LSTM":
        inputs.append(dice.floats(count, 3 * hidden))
    else:
        attributes["linear_before_reset"] = dice.roll(0, 1)
    return Use(operator, inputs, attributes, outputs=1 + states)


def integer_matmul(dice: Dice) -> Use:
    """Large factors of one sign, whose long sums a float would round."""
    depth = dice.pick(1, 256, 300, 1100, 17_000)
    a, b = dice.ints(250, 255, 2, depth), dice.ints(-128, -120, depth, 3)
    zero = dice.ints(120, 127, 3)
    inputs: list[Array | None] = [a.astype(np.uint8), b.astype(np.int8), None, zero.astype(np.int8)]
    return Use("MatMulInteger", inputs, {}, [(a @ (b - zero)).astype(np.int32)])


def loop(dice: Dice) -> Use:
    """Doubles until a bound, or a count, or not at all."""
    body = parser.parse_graph("""
        body (int64 turn, bool go, float now) => (bool go_on, float next) <float bound = {20}> {
            next = Add(now, now)
            go_on = Less(next, bound)
        }""")
    inputs = [np.array(dice.roll(0, 7)), np.array(dice.roll(0, 3) > 0), np.array(1.5, "f")]
    return Use("Loop", [*inputs], {"body": body})


def older_opset(dice: Dice) -> Use:
    x = dice.floats(2, 1, 4, 3)
    forms: list[tuple[str, Json, int]] = [
        ("Softmax", {}, 11),
        ("LogSoftmax", {"axis": 2}, 12),
        ("Squeeze", {"axes": [1]}, 11),
        ("Unsqueeze", {"axes": [-1, 0]}, 12),
        ("Split", {"axis": 2, "split": [1, 3]}, 11),
        ("Slice", {"starts": [1], "ends": [-1], "axes": [2]}, 9),
        ("Pad", {"pads": [0, 0, 1, 0, 0, 0, 2, 1], "value": 1.5}, 10),
        ("Clip", {"max": 0.5}, 10),
        ("TopK", {"k": 2}, 9),
    ]
    operator, attributes, opset = dice.pick(*forms)
    return Use(operator, [x], attributes, 1 + (operator in ("Split", "TopK")), opset)


def long_recurrence(dice: Dice) -> Use:
    """Long enough to be run in blocks, of which the last may be short."""
    operator, gates, outputs = dice.pick(("LSTM", 4, 3), ("GRU", 3, 2))
    direction = dice.pick("forward", "reverse", "bidirectional")
    length, ways = dice.roll(60, 100), 1 + (direction == "bidirectional")
    weights = [dice.floats(ways, gates * 2, 2) / 2 for _ in range(2)]
    lengths = dice.pick(None, dice.ints(1, length, 3).astype(np.int32))
    inputs = [dice.floats(length, 3, 2), *weights, None, lengths]
    return Use(operator, inputs, {"direction": direction, "hidden_size": 2}, outputs)


KINDS: list[Callable[[Dice], Use]] = [
    *(conv, conv_transpose, max_pool, average_pool, resize, pad, slices, scatter, gather_nd),
    *(
        einsum,
        dft,
        sort,
        near_zero,
        random,
        recurrent,
        integer_matmul,
        loop,
        older_opset,
        older_opset,
    ),
    long_recurrence,
]


def declare(name: str, array: Array) -> ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, dtype, array.shape)


def ask_onnx_runtime(model: ModelProto, inputs: dict[str, Array]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    # With more threads, which of two scattered writes wins is left to chance.
    options.intra_op_num_threads = 1
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs))


def case(name: str, use: Use) -> Case:
    names = ["" if array is None else f"x{at}" for at, array in enumerate(use.inputs)]
    inputs = {n: array for n, array in zip(names, use.inputs, strict=True) if array is not None}
    count = use.outputs if isinstance(use.outputs, int) else len(use.outputs)
    results = [f"y{at}" for at in range(count)]
    attributes = {key: np.asarray(value).tolist() for key, value in use.attributes.items()}
    graph = helper.make_graph(
        [helper.make_node(use.operator, names, results, **attributes)],
        name,
        [declare(*named) for named in inputs.items()],
        [helper.make_empty_tensor_value_info(result) for result in results],
    )
    opsets = [helper.make_opsetid("", use.opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    node = {"op": use.operator, "in": names, "out": results, "attrs": attributes}
    wave: Json = {"nodes": [node], "outputs": results}
    expected = ask_onnx_runtime(model, inputs) if isinstance(use.outputs, int) else use.outputs
    largest = float(np.abs(expected[0]).max(initial=0))
    tolerance = 0 if use.operator == "Random" else TOLERANCE
    outputs = dict(zip(results, expected, strict=True))
    return Case(
        name,
        model if defs.has(use.operator) else wave,
        inputs,
        outputs,
        tolerance,
        tolerance * largest,
    )


def cases(seed: int, rounds: int) -> Iterator[Case]:
    for index, kind in enumerate(KINDS):
        for turn in range(rounds):
            yield case(f"{kind.__name__}_{index}_{turn}", kind(Dice([seed, index, turn])))
