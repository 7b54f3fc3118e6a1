"""The models in PyTorch at its best: resident weights, pinned buffers and replayed CUDA graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.model import Infer, Model
from harness.timing import Array
from harness.waves import TOP


def score(x: Tensor, weights: dict[str, Tensor]) -> Tensor:
    layers = len(weights) // 2
    for layer in range(layers):
        x = torch.addmm(weights[f"b{layer}"], x, weights[f"w{layer}"])
        x = x.relu_() if layer < layers - 1 else x.softmax(-1)
    return x


def search(x: Tensor, weights: dict[str, Tensor]) -> Tensor:
    return (x.half() @ weights["corpus"].T).topk(TOP).indices.float()


class Graph:
    """One batch size, from pinned memory to pinned memory."""

    def __init__(self, forward: Callable[[Tensor], Tensor], rows: int, width: int) -> None:
        # The graph points into the weights, which this keeps alive.
        self._forward = forward
        x = torch.ones(rows, width).pin_memory()
        y = forward(x.cuda()).cpu().pin_memory()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            y.copy_(forward(x.cuda(non_blocking=True)), non_blocking=True)
        self._x, self._y = x.numpy(), y.numpy()
        self._synchronize = torch.cuda.current_stream().synchronize

    def __call__(self, rows: Array) -> np.ndarray[Any, Any]:
        self._x[: len(rows)] = rows
        self._graph.replay()
        self._synchronize()
        return np.array(self._y[: len(rows)])


def batched(model: Model, most_rows: int) -> Infer:
    """Rounds each batch up to a power of two."""
    function = {"score": score, "search": search}[model.name]
    weights = {name: torch.from_numpy(array).cuda() for name, array in model.weights().items()}
    graphs = [
        Graph(lambda x: function(x, weights), 1 << power, model.width())
        for power in range(most_rows.bit_length())
    ]
    return lambda rows: graphs[(len(rows) - 1).bit_length()](rows)


def load(model: Model) -> Infer:
    return batched(model, 1)
