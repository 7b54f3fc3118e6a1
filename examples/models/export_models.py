"""Writes all-MiniLM-L6-v2, ResNet-18 and distilgpt2 into a folder as ONNX, from Hugging Face."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor
from transformers import DynamicCache, GPT2LMHeadModel

MINILM = "Xenova/all-MiniLM-L6-v2"
RESNET = "resnet18.a1_in1k"
GPT2 = "distilbert/distilgpt2"


class FixedCache(DynamicCache):  # type: ignore[misc]
    """Writes new keys and values at their positions, so every step has the same shapes."""

    def __init__(self, tensors: list[Tensor], positions: Tensor) -> None:
        super().__init__()
        self.tensors, self.positions = tensors, positions

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, Tensor]:
        places = self.positions.view(1, 1, -1, 1).expand_as(keys)
        for at, new in enumerate((keys, values), 2 * layer):
            self.tensors[at] = self.tensors[at].scatter(2, places, new)
        return self.tensors[2 * layer], self.tensors[2 * layer + 1]


class Step(torch.nn.Module):  # type: ignore[misc]
    """From some tokens, their positions and the cache, to the next token's logits and the cache."""

    def __init__(self, model: GPT2LMHeadModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, positions: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        cache = FixedCache(list(tensors), positions)
        is_ahead = torch.arange(tensors[0].shape[2]) > positions[:, None]
        hidden = self.model.transformer(
            tokens,
            past_key_values=cache,
            position_ids=positions[None],
            attention_mask=torch.where(is_ahead, -torch.inf, 0.0)[None, None],
        )[0]
        return self.model.lm_head(hidden[:, -1]), *cache.tensors


def export_step(model: GPT2LMHeadModel, file: Path) -> None:
    config = model.config
    model.set_attn_implementation("eager")
    caches = [f"cache{index}" for index in range(2 * config.n_layer)]
    empty = [torch.zeros(1, config.n_head, 8, config.n_embd // config.n_head) for _ in caches]
    torch.onnx.export(
        Step(model).eval(),
        (torch.tensor([[1, 2, 3]]), torch.arange(3), *empty),
        file,
        input_names=["tokens", "positions", *caches],
        output_names=["logits", *(f"new_{name}" for name in caches)],
        dynamic_axes={"tokens": {1: "length"}, "positions": {0: "length"}}
        | {name: {2: "capacity"} for name in caches},
        dynamo=False,
    )


def export_resnet(folder: Path) -> None:
    """PyTorch's default exporter puts the weights in a second file."""
    import timm

    model = timm.create_model(RESNET, pretrained=True).eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        folder / "resnet18.onnx",
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=[{0: "batch"}],
        verbose=False,
    )


def save_tokenizer(repository: str, file: Path) -> None:
    """A guest has no files, so it reads its tokenizer from a stored tensor of bytes."""
    definition = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())
    # MiniLM's would fill every text up to 128 tokens.
    definition |= {"padding": None, "truncation": None}
    np.save(file, np.frombuffer(json.dumps(definition, ensure_ascii=False).encode(), np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, theirs in [("minilm", "model"), ("minilm-quantized", "model_quantized")]:
        shutil.copyfile(hf_hub_download(MINILM, f"onnx/{theirs}.onnx"), folder / f"{name}.onnx")
    save_tokenizer(MINILM, folder / "minilm-tokenizer.npy")
    export_resnet(folder)
    export_step(GPT2LMHeadModel.from_pretrained(GPT2), folder / "distilgpt2.onnx")
    save_tokenizer(GPT2, folder / "distilgpt2-tokenizer.npy")


if __name__ == "__main__":
    main()
