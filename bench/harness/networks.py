"""Waves with the layers of ResNet-18 and of all-MiniLM-L6-v2, and random weights."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness import waves
from harness.client import Json
from harness.model import Model
from harness.timing import Array

IMAGE = (3, 224, 224)
CLASSES = 1000
# The filters and the stride of each residual block.
BLOCKS = ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1))

TOKENS = 128
VOCABULARY = 30_522
WIDTH = 384
HEADS = 12
LAYERS = 6


class Network:
    """A wave under construction. Each method gives the name of what it has added."""

    def __init__(self) -> None:
        self._nodes: list[Json] = []
        self._constants: Json = {}
        self._weights: dict[str, Array] = {}
        self._random = np.random.default_rng(0)

    def __call__(self, op: str, *inputs: str, **attrs: object) -> str:
        name = f"v{len(self._nodes)}"
        self._nodes.append(waves.node(op, " ".join(inputs), name, **attrs))
        return name

    def constant(self, value: Json) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def weights(self, *shape: int, terms: int = 1) -> str:
        """A sum of so many terms, weighted by these, keeps the size of one."""
        stored = f"w{len(self._weights)}"
        self._weights[stored] = self._random.standard_normal(shape, np.float32) / math.sqrt(terms)
        return self.constant({"ref": stored})

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self("Reshape", x, self.constant(waves.integers(shape)))

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self("MatMul", x, self.weights(inputs, outputs, terms=inputs))
        return self("Add", product, self.weights(outputs, terms=outputs))

    def convolution(self, x: str, channels: int, filters: int, size: int, stride: int) -> str:
        kernel = self.weights(filters, channels, size, size, terms=channels * size * size)
        bias = self.weights(filters, terms=filters)
        return self("Conv", x, kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def normalize(self, x: str) -> str:
        return self("LayerNormalization", x, self.weights(WIDTH), self.weights(WIDTH, terms=WIDTH))

    def save(self, model: Model, dtype: str, row: Sequence[int], output: str) -> Model:
        wave = {
            "inputs": {"x": {"dtype": dtype, "shape": ["n", *row]}},
            "constants": self._constants,
            "nodes": [*self._nodes, waves.node("Identity", output, "y")],
            "outputs": ["y"],
        }
        model.save(wave, **self._weights)
        return model


def resnet(folder: Path) -> Model:
    net, channels = Network(), BLOCKS[0][0]
    x = net("Relu", net.convolution("x", IMAGE[0], channels, 7, 2))
    x = net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters, stride in BLOCKS:
        inner = net("Relu", net.convolution(x, channels, filters, 3, stride))
        change = net.convolution(inner, filters, filters, 3, 1)
        kept = x if stride == 1 else net.convolution(x, channels, filters, 1, stride)
        x, channels = net("Relu", net("Add", change, kept)), filters
    y = net.linear(net("Flatten", net("GlobalAveragePool", x)), channels, CLASSES)
    return net.save(Model("resnet", folder / "resnet"), "f32", IMAGE, y)


def minilm(folder: Path) -> Model:
    net = Network()
    words = net("Gather", net.weights(VOCABULARY, WIDTH), "x")
    x = net.normalize(net("Add", words, net.weights(TOKENS, WIDTH)))
    for _ in range(LAYERS):
        x = net.normalize(net("Add", _attention(net, x), x))
        wide = net("Gelu", net.linear(x, WIDTH, 4 * WIDTH))
        x = net.normalize(net("Add", net.linear(wide, 4 * WIDTH, WIDTH), x))
    y = net("ReduceMean", x, net.constant(waves.integers([1])), keepdims=0)
    return net.save(Model("minilm", folder / "minilm"), "i64", [TOKENS], y)


def _attention(net: Network, x: str) -> str:
    def heads(*order: int) -> str:
        split = net.reshape(net.linear(x, WIDTH, WIDTH), [-1, TOKENS, HEADS, WIDTH // HEADS])
        return net("Transpose", split, perm=order)

    scores = net("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
    scaled = net("Div", scores, net.constant(waves.scalar("f32", math.sqrt(WIDTH // HEADS))))
    mixed = net("MatMul", net("Softmax", scaled), heads(0, 2, 1, 3))
    joined = net.reshape(net("Transpose", mixed, perm=[0, 2, 1, 3]), [-1, TOKENS, WIDTH])
    return net.linear(joined, WIDTH, WIDTH)
