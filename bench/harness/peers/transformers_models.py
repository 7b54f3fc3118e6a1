"""PyTorch on the GPU, with models that have random weights and that it exports for Wavegate."""

import runpy
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from harness.peers.pytorch import clock_launches
from harness.timing import Array, Sampled, clock

EXAMPLE = Path(__file__).parents[3] / "examples/models/export_models.py"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MINILM = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}


def start() -> None:
    """Wavegate keeps to f32 unless it is asked not to, and so must its peer."""
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.model = BertModel(BertConfig(**MINILM), add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(ids, attention_mask=mask)[0]


@cache
def _model(name: str) -> torch.nn.Module:
    """The libraries take seconds to import, so each worker loads only its own."""
    torch.manual_seed(0)
    if name == "resnet":
        from torchvision.models import resnet18

        return resnet18().eval()
    if name == "minilm":
        return Encoder().eval()
    from transformers import GPT2Config, GPT2LMHeadModel

    # With the usual small weights it would only repeat its last token.
    return GPT2LMHeadModel(GPT2Config(n_layer=6, initializer_range=0.1)).eval()


def export(name: str, inputs: dict[str, Array], file: Path) -> None:
    model = _model(name)
    if inputs:
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, inputs.values())),
            file,
            input_names=list(inputs),
            output_names=["y"],
            dynamic_axes={port: {0: "n"} for port in inputs},
            dynamo=False,
        )
    else:
        runpy.run_path(str(EXAMPLE))["export_step"](model, file)
        model.set_attn_implementation("sdpa")
    model.to(DEVICE)


def _infer(name: str, inputs: dict[str, Array]) -> Callable[[], Tensor]:
    tensors = [torch.from_numpy(array).to(DEVICE) for array in inputs.values()]
    return lambda: _model(name)(*tensors)


def _sample(y: Tensor, columns: list[int]) -> list[Array]:
    return [y[..., columns].double().cpu().numpy()]


def eager(name: str, inputs: dict[str, Array], columns: list[int]) -> Sampled:
    infer = _infer(name, inputs)
    return clock_launches(infer), _sample(infer(), columns)


def graphed(name: str, inputs: dict[str, Array], columns: list[int]) -> Sampled:
    infer, graph = _infer(name, inputs), torch.cuda.CUDAGraph()
    infer()
    with torch.cuda.graph(graph):
        y = infer()
    return clock_launches(graph.replay), _sample(y, columns)


def generate(prompt: list[int], count: int) -> Sampled:
    given = torch.tensor([prompt], device=DEVICE)

    def tokens() -> list[int]:
        mask = torch.ones_like(given)
        all_tokens = _model("gpt2").generate(
            given, attention_mask=mask, max_new_tokens=count, pad_token_id=0
        )
        return list(all_tokens[0, len(prompt) :].tolist())

    return clock(tokens), [np.array(tokens())]
