"""Each family of operators at small, large, odd and strided shapes, as a wave and in PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.client import Json
from harness.waves import integers, node, scalar

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """Floats from `low` to `low + span`, or their whole parts."""

    dtype: str
    shape: Shape
    low: float = -0.5
    span: float = 1


@dataclass(frozen=True)
class Case:
    family: str
    title: str
    # They are called a, b, c and so on.
    operands: Sequence[Operand]
    nodes: Sequence[Json]
    # Given the module `torch`, and the operands.
    pytorch: Callable[..., Any]
    constants: Json = field(default_factory=dict)

    @property
    def name(self) -> str:
        first = self.operands[0]
        return f"{self.title} {first.dtype} {'x'.join(map(str, first.shape))}"


def f32(*shape: int) -> Operand:
    return Operand("f32", shape)


def f16(*shape: int) -> Operand:
    return Operand("f16", shape)


def indices(bound: int, *shape: int) -> Operand:
    return Operand("i64", shape, 0, bound)


def like(operand: Operand, *shape: int) -> Operand:
    return Operand(operand.dtype, shape)


def one(
    family: str,
    op: str,
    operands: Sequence[Operand],
    pytorch: Callable[..., Any],
    *constants: Json,
    **attrs: object,
) -> Case:
    """One node, over the operands and then the constants."""
    named = {f"k{at}": constant for at, constant in enumerate(constants)}
    inputs = " ".join([*"abcde"[: len(operands)], *named])
    where = attrs.get("axis", attrs.get("axes", attrs.get("perm", "")))
    title = f"{op} {where}".replace(", ", ",").strip()
    return Case(family, title, operands, [node(op, inputs, "y", **attrs)], pytorch, named)


def _elementwise() -> Iterator[Case]:
    family = "elementwise"
    for a in f32(32, 256), f32(8192, 4096), f32(4097, 4099), f16(4097, 4099), f32(1 << 20, 17):
        yield one(family, "Add", [a, like(a, a.shape[1])], lambda _, a, b: a + b)
    for a in f32(8192, 4096), f16(8192, 4096):
        yield one(family, "Gelu", [a], lambda t, a: t.nn.functional.gelu(a))
        yield one(family, "Tanh", [a], lambda _, a: a.tanh())
    yield one(family, "Cast", [f32(4097, 4099)], lambda _, a: a.half(), to="f16")
    nodes = [node("Transpose", "b", "t"), node("Mul", "a t", "y")]
    yield Case(family, "Mul transposed", [f32(4096, 4096)] * 2, nodes, lambda _, a, b: a * b.T)


def _reductions() -> Iterator[Case]:
    def total(a: Operand, *axes: int) -> Case:
        return one("reduction", "ReduceSum", [a], lambda _, a: a.sum(axes), axes=axes)

    def largest(a: Operand, axis: int) -> Case:
        return one("reduction", "ArgMax", [a], lambda _, a: a.argmax(axis), axis=axis)

    for a in f32(32, 256), f32(8192, 4096), f32(4097, 4099), f16(8192, 4096), f32(1 << 20, 17):
        yield from (total(a, 0), total(a, 1))
    yield from (total(f32(4097, 4099), 0, 1), total(f32(32, 64, 56, 56), 0, 2, 3))
    yield from (largest(f32(8192, 4096), 1), largest(f32(32, 50257), 1))
    yield largest(f32(4097, 4099), 0)


def _normalizations() -> Iterator[Case]:
    family = "normalization"

    def softmax(a: Operand, axis: int) -> Case:
        return one(family, "Softmax", [a], lambda _, a: a.softmax(axis), axis=axis)

    def layer(t: Any, a: Any, scale: Any, bias: Any) -> Any:
        return t.nn.functional.layer_norm(a, scale.shape, scale, bias)

    for a in f32(32, 1000), f32(8192, 4096), f16(1 << 17, 128), f32(16387, 1001), f32(8, 50257):
        yield softmax(a, 1)
    yield softmax(f32(32, 21, 128, 128), 1)
    for a in f32(128, 384), f16(16384, 1024), f32(8192, 4096), f32(16387, 1001):
        yield one(family, "LayerNormalization", [a, *[like(a, a.shape[1])] * 2], layer)
    image, channels = f32(8, 128, 64, 64), f32(128)
    yield one(
        family,
        "GroupNormalization",
        [image, channels, channels],
        lambda t, a, b, c: t.nn.functional.group_norm(a, 32, b, c),
        num_groups=32,
    )
    yield one(
        family,
        "BatchNormalization",
        [image, channels, channels, channels, Operand("f32", (128,), 1)],
        lambda t, a, b, c, d, e: t.nn.functional.batch_norm(a, d, e, b, c),
    )


def _orders() -> Iterator[Case]:
    def running(a: Operand, axis: int) -> Case:
        along = scalar("i64", axis)
        return one("scan", "CumSum", [a], lambda _, a: a.cumsum(axis), along)

    def top(a: Operand, k: int) -> Case:
        return one("sort", "TopK", [a], lambda _, a: a.topk(k)[0], integers([k]))

    yield from (running(f32(1 << 24), 0), running(f32(32, 1000), 1))
    yield from (running(f32(4097, 4099), 1), running(f32(2048, 8192), 0))
    for a in f32(1000), f32(1 << 20), f32(10_000_019), f32(4096, 1024), f32(32, 50257):
        yield one("sort", "Sort", [a], lambda _, a: a.sort(stable=True)[0])
    yield from (top(f32(32, 50257), 50), top(f32(1 << 24), 100), top(f32(16384, 1000), 5))


def _products() -> Iterator[Case]:
    def attention(t: Any, a: Any, b: Any, c: Any) -> Any:
        return t.nn.functional.scaled_dot_product_attention(a, b, c)

    for a, columns in [
        (f32(64, 256), 256),
        (f16(2048, 768), 50257),
        (f16(96, 512, 64), 512),
        (f32(1, 4096), 4096),
        (f32(4096, 7, 9), 11),
        (f32(2000, 520), 1100),
        (f32(48, 333, 77), 195),
    ]:
        b = like(a, *a.shape[:-2], a.shape[-1], columns)
        yield one("product", "MatMul", [a, b], lambda _, a, b: a @ b)
    linear = [f16(1501, 1027), f16(3001, 1027), f16(3001)]
    yield one("product", "Gemm", linear, lambda _, a, b, c: c.addmm(a, b.T), transB=1)
    for a in f16(1027, 1501), f32(1 << 18, 48):
        yield one("product", "Gemm", [a, a], lambda _, a, b: a.T @ b, transA=1)
    for a, keys in (
        (f16(8, 16, 1024, 64), 1024),
        (f32(32, 12, 128, 32), 128),
        (f16(4, 12, 1, 64), 777),
        (f16(2, 8, 333, 128), 2001),
        (f16(8, 32, 1, 128), 2048),
        (f32(4, 12, 197, 64), 197),
        (f32(2, 8, 1500, 64), 1500),
        (f32(1, 12, 1, 64), 300),
    ):
        b = like(a, *a.shape[:2], keys, a.shape[3])
        yield one("attention", "Attention", [a, b, b], attention)


def _images() -> Iterator[Case]:
    def convolution(a: Operand, filters: int, side: int, groups: int) -> Case:
        def pytorch(t: Any, a: Any, b: Any) -> Any:
            return t.nn.functional.conv2d(a, b, padding=side // 2, groups=groups)

        b = like(a, filters, a.shape[1] // groups, side, side)
        return one("convolution", "Conv", [a, b], pytorch, pads=[side // 2] * 4, group=groups)

    def resize(mode: str, theirs: str) -> Case:
        nodes = [{"op": "Resize", "in": ["a", "", "k"], "out": ["y"], "attrs": {"mode": mode}}]
        return Case(
            "image",
            f"Resize {mode}",
            [f32(8, 64, 113, 113)],
            nodes,
            lambda t, a: t.nn.functional.interpolate(a, scale_factor=2, mode=theirs),
            {"k": {"dtype": "f32", "shape": [4], "data": [1, 1, 2, 2]}},
        )

    for a in f32(1, 64, 56, 56), f32(32, 64, 56, 56), f16(32, 64, 56, 56), f32(7, 3, 225, 223):
        yield convolution(a, 64, 3, 1)
    yield convolution(f32(32, 256, 28, 28), 128, 1, 1)
    yield convolution(f32(32, 144, 56, 56), 144, 3, 144)
    yield one(
        "convolution",
        "ConvTranspose",
        [f32(16, 128, 32, 32), f32(128, 64, 4, 4)],
        lambda t, a, b: t.nn.functional.conv_transpose2d(a, b, stride=2, padding=1),
        strides=[2, 2],
        pads=[1] * 4,
    )
    image = [f32(32, 64, 112, 112)]
    window: Json = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    yield one("image", "MaxPool", image, lambda t, a: t.max_pool2d(a, 3, 2, 1), **window)
    yield one(
        "image",
        "AveragePool",
        image,
        lambda t, a: t.nn.functional.avg_pool2d(a, 3, 2, 1, count_include_pad=False),
        **window,
    )
    yield one("image", "GlobalAveragePool", [f32(64, 2048, 7, 7)], lambda _, a: a.mean((2, 3)))
    yield from (resize("nearest", "nearest"), resize("linear", "bilinear"))
    lengths = {1024: 4096, 1 << 20: 1, 1000: 512, 400: 3000, 64: 7, 4096: 256, 48000: 24, 1009: 128}
    for a in (f32(signals, length, 2) for length, signals in lengths.items()):
        yield one(
            "signal", "DFT", [a], lambda t, a: t.view_as_real(t.fft.fft(t.view_as_complex(a)))
        )


def _layouts() -> Iterator[Case]:
    def transpose(a: Operand, *order: int) -> Case:
        return one(
            "layout", "Transpose", [a], lambda _, a: a.permute(order).contiguous(), perm=order
        )

    yield from (transpose(a, 1, 0) for a in (f32(32, 256), f32(4096, 4096), f16(4097, 4099)))
    yield from (
        transpose(f32(32, 64, 56, 56), 0, 2, 3, 1),
        transpose(f16(32, 512, 12, 64), 0, 2, 1, 3),
    )
    square = f32(4097, 4099)
    for a, axis in (f32(4096, 4096), 0), (square, 1):
        yield one("layout", "Concat", [a, a], lambda t, a, b, at=axis: t.cat([a, b], at), axis=axis)
    steps = map(integers, ([1, 1], [4097, 4099], [0, 1], [1, 2]))
    yield one("layout", "Slice", [square], lambda _, a: a[1:, 1::2].contiguous(), *steps)
    pads = integers([1, 2, 1, 2])
    yield one("layout", "Pad", [square], lambda t, a: t.nn.functional.pad(a, (2, 2, 1, 1)), pads)
    yield one("layout", "Trilu", [square], lambda _, a: a.triu())


def _indexing() -> Iterator[Case]:
    family, table, square = "indexing", f32(50257, 768), f32(2048, 2051)
    for count in 128, 32768:
        rows = [table, indices(50257, count)]
        yield one(family, "Gather", rows, lambda _, a, b: a.index_select(0, b), axis=0)
    places = indices(2051, *square.shape)
    yield one(family, "GatherElements", [square, places], lambda _, a, b: a.gather(1, b), axis=1)
    columns = [square, indices(2051, 777)]
    yield one(family, "Gather", columns, lambda _, a, b: a.index_select(1, b), axis=1)
    yield one(
        family,
        "ScatterElements",
        [f32(10_007, 48), indices(10_007, 70_001, 48), f32(70_001, 48)],
        lambda _, a, b, c: a.scatter_reduce(0, b, c, "amax"),
        axis=0,
        reduction="max",
    )
    for a, b in [
        (square, places),
        (f32(1, 1000), indices(1000, 1, 1 << 22)),
        (f32(30, 500), indices(500, 30, 70)),
    ]:
        yield one(
            family,
            "ScatterElements",
            [a, b, f32(*b.shape)],
            lambda _, a, b, c: a.scatter_add(1, b, c),
            axis=1,
            reduction="add",
        )


def elements(operand: Operand) -> int:
    return math.prod(operand.shape)


CASES = [
    *_elementwise(),
    *_reductions(),
    *_normalizations(),
    *_orders(),
    *_products(),
    *_images(),
    *_layouts(),
    *_indexing(),
]
