"""The other ways in: inline waves, async jobs, the command line, and a service's start."""

import dataclasses
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from harness import service, serving
from harness.bench import Bench, Measurement
from harness.client import HOST, Client, Json, encode
from harness.load import Endpoint
from harness.report import WAVEGATE, Row
from harness.service import JOBS, Tenant
from harness.timing import once_us
from harness.workloads import score

RUNS = 3


def prepare(bench: Bench) -> Measurement:
    model, check = score.build(bench)
    return _measure(bench, serving.store(bench, model, check), model.wave())


def _measure(bench: Bench, stored: Endpoint, wave: Json) -> Measurement:
    bodies = [encode(json.loads(body) | {"wave": wave}) for body in stored.bodies]
    both = {WAVEGATE: dataclasses.replace(stored, bodies=bodies), "stored": stored}
    yield from serving.side_by_side(bench, f"{bench.name} inline", both)

    tenant, numbers = bench.tenant, itertools.count()
    calls: dict[str, Callable[[], object]] = {
        "new wave": lambda: _run(tenant, next(numbers)),
        "async job": partial(_run_async, tenant),
        "run --url": partial(_command, bench, tenant.device, tenant.client),
        "run": partial(_command, bench, tenant.device, None),
        "run, auto": partial(_command, bench, "auto", None),
    }
    for name, call in calls.items():
        call()
        milliseconds = statistics.median(once_us(call) for _ in range(RUNS)) / 1e3
        yield Row(f"{bench.name} {name}", "ms", {WAVEGATE: milliseconds})
    yield from _start(bench)


def _job(device: str, number: int = 0) -> Json:
    """Each number makes a wave that the service has not seen."""
    nodes = [
        {"op": "Add", "in": ["x", "number"], "out": ["sum"]},
        {"op": "Softmax", "in": ["sum"], "out": ["y"]},
    ]
    constants = {"number": {"dtype": "f32", "shape": [], "data": number}}
    wave = {"constants": constants, "nodes": nodes, "outputs": ["y"]}
    return {"wave": wave, "inputs": {"x": {"dtype": "f32", "data": [0, 1]}}, "device": device}


def _check(result: Json) -> None:
    np.testing.assert_allclose(result["outputs"]["y"]["data"], [0.268941, 0.731059], rtol=1e-5)


def _run(tenant: Tenant, number: int = 0) -> None:
    _check(tenant.run(_job(tenant.device, number)))


def _run_async(tenant: Tenant) -> None:
    """Until its result can be read, which takes two synced writes."""
    headers = {**tenant.client.headers, "Prefer": "respond-async"}
    job = Client(tenant.client.port, headers).send("POST", JOBS, encode(_job(tenant.device)))
    while job.get("status", "queued") in ("queued", "running"):
        job = tenant.client.send("GET", f"{JOBS}/{job['id']}")
    _check(job)


def _command(bench: Bench, device: str, client: Client | None) -> None:
    file = bench.folder / "job.json"
    file.write_bytes(encode(_job(device)))
    command = [str(bench.service.binary), "run", "--json", str(file)]
    if client:
        token = client.headers["Authorization"].split()[1]
        command += ["--url", f"http://{HOST}:{client.port}", "--token", token]
    _check(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))


def _start(bench: Bench) -> Measurement:
    """With an empty data folder and cache, and then again with those."""
    for name in ("first start", "restart"):
        start = time.perf_counter()
        served = service.serve(bench.processes, bench.service.binary, bench.folder, [], "started")
        ready_ms = (time.perf_counter() - start) * 1e3
        answer_ms = once_us(partial(_run, Tenant(served.operator, bench.tenant.device))) / 1e3
        served.process.popen.terminate()
        served.process.popen.wait()
        note = f"and {answer_ms:.1f} ms for the first job"
        yield Row(f"{bench.name} {name}", "ms", {WAVEGATE: ready_ms}, note=note)
