"""Guests: what each language adds to a job, turns of dependent waves, and k-means."""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from harness.bench import ROOT, Bench, Measurement
from harness.client import Json, encode
from harness.computing import Ours, race
from harness.peers import worker
from harness.peers.worker import Worker
from harness.report import WAVEGATE, Row
from harness.service import JOBS
from harness.timing import Array, clock

# How much longer than the runner's each language's job may take.
ALLOWED_US = {"rust": 10, "c": 10, "js": 1000, "python": 2000}
PROJECTS = {language: f"bench/guests/{language}" for language in ALLOWED_US}
PROJECTS["k-means"] = "examples/guests/k-means"
ADD_ONE = {
    "inputs": {name: {"dtype": "f32", "shape": []} for name in ("x", "one")},
    "nodes": [{"op": "Add", "in": ["x", "one"], "out": ["y"]}],
    "outputs": ["y"],
}
TURNS = 500
# Whether a loop reads each sum, and how its addend grows. One that does cannot be foreseen.
LOOPS = {"turn": (1, 0), "changing turn": (1, 1), "unread turn": (0, 1)}
CENTRES, FEATURES, LLOYD_TURNS = 32, 32, 10


def prepare(bench: Bench) -> Measurement:
    # The interpreters take long to build and to compile.
    languages = ["rust", "c"] if bench.small else list(ALLOWED_US)
    for name in [*languages, "k-means"]:
        guest = component(bench, name, PROJECTS[name]).read_bytes()
        bench.tenant.client.send("PUT", f"/v1/modules/{name}", guest, "application/wasm")
    driver = worker.start(bench, {} if bench.on_cpu else {"driver": ("driver", {})})
    eager = worker.start(bench, {} if bench.on_cpu else {"pytorch": ("pytorch", {})})
    return _measure(bench, languages, driver, eager)


def component(bench: Bench, name: str, path: str) -> Path:
    kept = bench.guests / f"{name}.wasm"
    if bench.builds_guests:
        project = shutil.copytree(ROOT / path, bench.folder / name)
        tools = ROOT / "scripts/with-guest-tools"
        command: list[str | Path] = [tools, bench.service.binary, "build", project]
        built = subprocess.run(command, capture_output=True, text=True, check=False)
        if built.returncode:
            raise RuntimeError(built.stderr[-1000:])
        kept.parent.mkdir(exist_ok=True)
        shutil.copy(project / "guest.wasm", kept)
    return kept


def _measure(
    bench: Bench, languages: list[str], driver: dict[str, Worker], eager: dict[str, Worker]
) -> Measurement:
    zero, one = ({"dtype": "f32", "data": value} for value in (0, 1))
    bench.tenant.client.send("PUT", "/v1/waves/add-one", encode(ADD_ONE))
    launches = {name: partial(peer.call, "launch_and_sync_us") for name, peer in driver.items()}
    floor = bench.each("launches", launches)
    for language in languages:
        runner = _job_us(bench, {"wave": "add-one", "inputs": {"x": zero, "one": one}}, 1)
        short, allowed = _loop_us(bench, language, 1, *LOOPS["turn"]), ALLOWED_US[language]
        figures = {WAVEGATE: short, f"runner+{allowed}": runner + allowed}
        yield Row(f"{bench.name} {language} job", "us", figures, 1, f"adds {short - runner:.1f} us")
        for name, loop in LOOPS.items():
            figures = {WAVEGATE: (_loop_us(bench, language, 1 + TURNS, *loop) - short) / TURNS}
            yield Row(f"{bench.name} {language} {name}", "us", figures | floor, 0.5)
    yield _k_means(bench, eager)


def _loop_us(bench: Bench, language: str, turns: int, reads: int, growth: int) -> float:
    inputs = {"x": {"dtype": "f32", "data": 0}}
    job = {"module": language, "args": [turns, reads, growth], "inputs": inputs}
    return _job_us(bench, job, turns + growth * sum(range(turns)))


def _job_us(bench: Bench, job: Json, expected: int) -> float:
    with bench.tenant.client.repeater(JOBS, encode(job | {"device": bench.tenant.device})) as post:
        timing = clock(post)
        np.testing.assert_equal(json.loads(post())["outputs"]["y"]["data"], [expected])
    return timing.median_us


def _lloyd(points: Array) -> Array:
    centres = points[:CENTRES]
    for _ in range(LLOYD_TURNS):
        nearest = ((centres * centres).sum(1) - 2 * points @ centres.T).argmin(1)
        centres = np.stack([points[nearest == label].mean(0) for label in range(CENTRES)])
    return centres


def _k_means(bench: Bench, peers: dict[str, Worker]) -> Row:
    count = bench.size(gpu=1 << 20, cpu=1 << 16)
    random, tenant = np.random.default_rng(0), bench.tenant
    blobs = 2 * random.standard_normal((CENTRES, FEATURES), np.float32)
    points = random.standard_normal((count, FEATURES), np.float32)
    points += blobs[np.arange(count) % CENTRES]
    expected = _lloyd(points.astype(np.float64))

    def ours() -> Ours:
        tenant.store("points", points)
        args = {"k": CENTRES, "max_turns": LLOYD_TURNS, "tolerance": 0}
        inputs = {"points": {"ref": "points"}}
        job = {"module": "k-means", "args": args, "inputs": inputs, "device": tenant.device}
        timing, trace = tenant.time(job)
        centres = np.array(tenant.run(job)["outputs"]["centres"]["data"])
        return timing, trace, [centres.reshape(expected.shape)]

    def check(centres: Array) -> None:
        np.testing.assert_allclose(centres, expected, rtol=0, atol=1e-2)

    call = ("k_means", points, CENTRES, LLOYD_TURNS)
    return race(bench, ours, peers, call, check).row(f"{bench.name} k-means", 2)
