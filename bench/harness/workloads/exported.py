"""ONNX models as PyTorch exports them, beside PyTorch itself: `models` on a GPU, and `generate`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from harness import networks
from harness.bench import Bench, Measurement
from harness.client import Json
from harness.peers.worker import Worker
from harness.report import WAVEGATE, Row, summary
from harness.timing import Sampled, Timing, spread
from harness.workloads.guests import component

SAMPLES = 20
PROMPT = list(range(1000, 1016))
NEW_TOKENS = 48


def _export(bench: Bench, name: str, inputs: Json) -> Worker:
    """The peer makes the model, so the two sides have the same weights."""
    peer, file = Worker(bench, "transformers_models", {}), bench.folder / f"{name}.onnx"
    peer.call("export", name, inputs, file)
    stored = "distilgpt2" if name == "gpt2" else name
    bench.tenant.client.send("PUT", f"/v1/waves/{stored}", file.read_bytes(), "application/onnx")
    return peer


def _rows(inputs: Json, count: int) -> Json:
    return {port: array[:count] for port, array in inputs.items()}


def prepare_models(bench: Bench) -> Measurement:
    random, rows = np.random.default_rng(0), 2 if bench.small else 32
    ids = random.integers(networks.VOCABULARY, size=(rows, networks.TOKENS))
    lengths = random.integers(networks.TOKENS // 2, networks.TOKENS, (rows, 1))
    inputs: dict[str, Json] = {
        "resnet": {"images": random.standard_normal((rows, *networks.IMAGE), np.float32)},
        "minilm": {"ids": ids, "mask": (np.arange(networks.TOKENS) < lengths).astype(np.int64)},
    }
    with ThreadPoolExecutor() as threads:
        peers = list(threads.map(lambda name: _export(bench, name, _rows(inputs[name], 2)), inputs))
    return (
        row
        for name, peer in zip(inputs, peers, strict=True)
        for count in (1, rows)
        for row in _infer(bench, peer, name, _rows(inputs[name], count))
    )


def _infer(bench: Bench, peer: Worker, name: str, inputs: Json) -> Measurement:
    tenant, columns = bench.tenant, spread(networks.WIDTH, SAMPLES)
    for port, array in inputs.items():
        tenant.store(port, array)
    refs = {port: {"ref": port} for port in inputs}
    job = {"wave": name, "inputs": refs, "keep": {"y": "y"}, "device": tenant.device}
    tenant.settle(job)
    timing, trace = tenant.time(job)
    answer = tenant.sample("y", {-1: columns})

    def theirs(mode: str) -> float:
        sampled: Sampled = peer.call(mode, name, inputs, columns)
        np.testing.assert_allclose(answer, sampled[1][0], rtol=0, atol=1e-3 * answer.std())
        return sampled[0].median_us

    modes = ["eager", "graphed"] if bench.with_peers else []
    figures = bench.each("timed", {mode: partial(theirs, mode) for mode in modes})
    label, ours = f"{bench.name} {name} n={len(answer)}", {WAVEGATE: timing.median_us}
    yield Row(label, "us", ours | figures, 1, summary(trace), trace)
    if len(answer) == 1 and "eager" in figures:
        yield Row(f"{label}, to eager", "us", ours | {"eager": figures["eager"]}, 2)


def prepare_generate(bench: Bench) -> Measurement:
    guest = component(bench, "generate", "examples/models/generate").read_bytes()
    bench.tenant.client.send("PUT", "/v1/modules/generate", guest, "application/wasm")
    return _generate(bench, _export(bench, "gpt2", {}))


def _generate(bench: Bench, peer: Worker) -> Measurement:
    tenant, count = bench.tenant, 2 if bench.small else NEW_TOKENS
    args = {"prompt": PROMPT, "max_tokens": count}
    job = {"module": "generate", "args": args, "device": tenant.device}
    tenant.settle(job)
    timing, _ = tenant.time(job)
    result = tenant.run(job | {"explain": True})

    def theirs() -> Timing:
        sampled: Sampled = peer.call("generate", PROMPT, count)
        np.testing.assert_equal(result["result"]["tokens"], sampled[1][0])
        return sampled[0]

    timings = {WAVEGATE: timing} | bench.each(
        "timed", {"transformers": theirs} if bench.with_peers else {}
    )
    figures = {name: each.median_us / count for name, each in timings.items()}
    step = result["trace"]["waves"][-1]
    yield Row(f"{bench.name}, each token", "us", figures, 5, summary(step), step)
