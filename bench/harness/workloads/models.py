"""A convolutional network and a transformer, each on one row and on a batch."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from harness import networks
from harness.bench import Bench, Measurement
from harness.computing import Ours, race
from harness.model import Model
from harness.peers import worker
from harness.peers.worker import Worker
from harness.report import Row
from harness.timing import Array, spread
from harness.workloads import exported

SAMPLES = 50

Rows = NDArray[np.number]


def prepare(bench: Bench) -> Measurement:
    if not bench.on_cpu:
        return exported.prepare_models(bench)
    peers = worker.start(bench, {"ort": ("onnx_runtime", {})})
    random, rows = np.random.default_rng(0), 2 if bench.small else 32
    images = random.standard_normal((rows, *networks.IMAGE), np.float32)
    texts = random.integers(networks.VOCABULARY, size=(rows, networks.TOKENS))
    inputs: dict[Model, Rows] = {
        networks.resnet(bench.folder): images,
        networks.minilm(bench.folder): texts,
    }
    benches = {model: _with_weights(bench, model) for model in inputs}
    return (
        _measure(benches[model], peers, model, x[:batch])
        for model, x in inputs.items()
        for batch in (1, rows)
    )


def _with_weights(bench: Bench, model: Model) -> Bench:
    """Each model has a tenant, since their weights have the same names."""
    tenant = bench.service.tenant(f"{bench.folder.name}-{model.name}", bench.tenant.device)
    for name, file in model.files().items():
        tenant.upload(name, file)
    return dataclasses.replace(bench, tenant=tenant)


def _measure(bench: Bench, peers: dict[str, Worker], model: Model, x: Rows) -> Row:
    tenant, columns = bench.tenant, spread(networks.WIDTH, SAMPLES)
    answers: list[Array] = []

    def ours() -> Ours:
        tenant.store("x", x)
        timing, trace = tenant.time(tenant.job(model.wave(), x="x") | {"keep": {"y": "y"}})
        return timing, trace, [tenant.sample("y", {1: columns})]

    def check(answer: Array) -> None:
        """The contenders are held against each other."""
        answers.append(answer)
        np.testing.assert_array_less(0.1, answer.std())
        np.testing.assert_allclose(answer, answers[0], rtol=0, atol=5e-3 * answer.std())

    result = race(bench, ours, peers, ("infer", model, x, columns), check)
    return result.row(f"{bench.name} {model.name} n={len(x)}", 1)
