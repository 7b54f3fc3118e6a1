"""Adds the answers that tests expect to the folder of examples/models/export_models.py.

cases.jsonl has ONNX Runtime's outputs, and examples.json what the worked examples must find.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from cases import Array, Case, Json, write
from tokenizers import Tokenizer
from transformers import BertConfig, BertModel, GPT2LMHeadModel

CORPUS = Path(__file__).parents[2] / "examples/models/search/corpus.json"
QUERIES = ["How do I keep bread from going stale?", "Où est l'étoile la plus PROCHE? 42"]
PROMPT = "The best way to learn a language is"
NEW_TOKENS = 12
# Of the largest element. A quantized model rounds to 8 bits again in every layer, so the least
# difference in one sum can move a whole step.
TOLERANCE = 2e-5
QUANTIZED_TOLERANCE = 3e-2


def infer(file: Path, inputs: dict[str, Array]) -> dict[str, Array]:
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def case(file: Path, inputs: dict[str, Array], tolerance: float = TOLERANCE) -> Case:
    outputs = infer(file, inputs)
    largest = max(float(np.abs(output).max()) for output in outputs.values())
    return Case(file.stem, file.name, inputs, outputs, 0, tolerance * largest)


def tokenizer(folder: Path, model: str) -> Tokenizer:
    return Tokenizer.from_buffer(np.load(folder / f"{model}-tokenizer.npy").tobytes())


def encode(folder: Path, texts: list[str]) -> dict[str, Array]:
    words = tokenizer(folder, "minilm")
    words.enable_padding()
    encoded = words.encode_batch(texts)
    ids = np.array([each.ids for each in encoded])
    mask = np.array([each.attention_mask for each in encoded])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def small_berts(folder: Path) -> Iterator[Case]:
    """Each of PyTorch's two exporters has its own ways to compute shapes and masks."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 100}
    config = BertConfig(num_hidden_layers=1, num_attention_heads=4, initializer_range=0.3, **sizes)
    model = BertModel(config).eval()
    ids = torch.randint(100, (3, 7))
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(7) < ids[:, :1] % 5 + 2).long()}
    axes = dict.fromkeys(inputs, {0: "batch", 1: "length"})  # noqa: RUF024
    for name, dynamo in ("bert-dynamo", True), ("bert-traced", False):
        file = folder / f"{name}.onnx"
        torch.onnx.export(
            Outputs(model).eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=["hidden", "pooled"],
            dynamo=dynamo,
            verbose=False,
            **{"dynamic_shapes" if dynamo else "dynamic_axes": axes},
        )
        yield case(file, {name: tensor.numpy() for name, tensor in inputs.items()})


class Outputs(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: BertModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> object:
        return self.model(input_ids, attention_mask=attention_mask).to_tuple()


def cases(folder: Path) -> Iterator[Case]:
    random, texts = np.random.default_rng(0), encode(folder, QUERIES)
    yield case(folder / "minilm.onnx", texts)
    yield case(folder / "minilm-quantized.onnx", texts, QUANTIZED_TOLERANCE)
    yield case(folder / "resnet18.onnx", {"images": random.standard_normal((1, 3, 224, 224), "f")})
    tokens = np.array([tokenizer(folder, "distilgpt2").encode(PROMPT).ids[:3]])
    caches: dict[str, Array]
    caches = {f"cache{at}": random.standard_normal((1, 12, 6, 64), "f") for at in range(12)}
    inputs = {"tokens": tokens, "positions": np.arange(2, 5)} | caches
    yield case(folder / "distilgpt2.onnx", inputs)
    yield from small_berts(folder)


def embed(folder: Path, texts: list[str]) -> Array:
    inputs = encode(folder, texts)
    hidden = infer(folder / "minilm.onnx", inputs)["last_hidden_state"]
    sums = (hidden * inputs["attention_mask"][..., None]).sum(1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def examples(folder: Path) -> Json:
    corpus = json.loads(CORPUS.read_text())["args"]["index"]
    scores = embed(folder, QUERIES) @ embed(folder, corpus).T
    best = [
        [{"text": corpus[at], "score": float(row[at])} for at in np.argsort(-row)[:10]]
        for row in scores
    ]
    words, model = (
        tokenizer(folder, "distilgpt2"),
        GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"),
    )
    prompt = torch.tensor([words.encode(PROMPT).ids])
    new = model.generate(prompt, max_new_tokens=NEW_TOKENS)[0, prompt.shape[1] :].tolist()
    return {
        "search": dict(zip(QUERIES, best, strict=True)),
        "generate": {"prompt": PROMPT, "tokens": new, "text": words.decode(new)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    (folder / "examples.json").write_text(json.dumps(examples(folder)))
    write(folder / "cases.jsonl", cases(folder))


if __name__ == "__main__":
    main()
