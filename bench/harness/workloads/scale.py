"""How time and memory grow at ten times the usual size, each on a new server."""

import dataclasses
import io
import re
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from harness import crowd, waves
from harness.bench import Bench, Measurement
from harness.client import Json, encode
from harness.report import bounded
from harness.service import JOBS, NPY, Service
from harness.timing import once_us

FACTOR = 10
# A fifth more, for noise.
LIMIT = 12
# Less than this is the allocator's noise.
LEAST_MIB = 4
WIDTH = 8

# A trial gets ready, and then gives the phases to time, each with its name.
Phases = Iterator[tuple[str, Callable[[], object]]]


def _chain(nodes: int) -> tuple[list[Json], int]:
    """Nodes that each need the one before, and what they make of ones."""
    return [waves.node("Add", f"t{at} t0", f"t{at + 1}") for at in range(nodes)], nodes + 1


def _layers(nodes: int) -> tuple[list[Json], int]:
    """The same, but no two fuse."""
    return [waves.node("Softmax", f"t{at}", f"t{at + 1}") for at in range(nodes - 1)] + [
        waves.node("Ceil", f"t{nodes - 1}", f"t{nodes}")
    ], 1


def _tree(nodes: int) -> tuple[list[Json], int]:
    """Branches that are all live at once, and are then added up in pairs."""
    leaves = nodes // 2
    branches = [waves.node("Add", "t0 t0", "t1")]
    branches += [waves.node("Max", f"t{at} t0", f"t{at + 1}") for at in range(1, leaves)]
    pairs = range(1, leaves)
    sums = [waves.node("Add", f"t{2 * at - 1} t{2 * at}", f"t{leaves + at}") for at in pairs]
    return branches + sums, 2 * leaves


def _wave(build: Callable[[int], tuple[list[Json], int]], bench: Bench, size: int) -> Phases:
    nodes, expected = build(size)
    tenant, output = bench.tenant, nodes[-1]["out"][0]
    ones = {"dtype": "f32", "shape": [WIDTH], "data": [1] * WIDTH}
    body = encode(tenant.job({"nodes": nodes, "outputs": [output]}) | {"inputs": {"t0": ones}})

    def run(times: int) -> None:
        for _ in range(times):
            found = tenant.client.send("POST", JOBS, body)["outputs"][output]["data"]
            np.testing.assert_array_equal(found, [expected] * WIDTH)

    yield "first", partial(run, 1)
    yield "again", partial(run, 10)


def _tenants(bench: Bench, size: int) -> Phases:
    served = bench.service
    yield "join", partial(crowd.gather, served, bench.tenant.device, range(size))
    yield "usage", partial(_pages, served, "/v1/admin/usage")
    yield "restore", partial(_restore, bench)
    paths = [f"/v1/admin/tenants/member-{number}" for number in range(size)]
    yield "leave", lambda: [served.operator.send("DELETE", path) for path in paths]


def _restore(bench: Bench) -> None:
    """Backs the server up, and starts another from that."""
    archive, copy = bench.folder / "backup.tar", bench.folder / f"{bench.folder.name}-copy"
    copy.mkdir()
    for command, folder in (("backup", bench.folder), ("restore", copy)):
        arguments = [command, str(archive), f"--data={folder / 'data'}"]
        subprocess.run([bench.service.binary, *arguments], check=True, capture_output=True)
    crowd.private_service(dataclasses.replace(bench, folder=copy), "").process.popen.kill()


def _pages(served: Service, path: str) -> None:
    after = ""
    while after := served.operator.send("GET", f"{path}?after={after}")["next"]:
        pass


def _tensors(bench: Bench, size: int) -> Phases:
    def each(method: str, body: Callable[[int], bytes | None]) -> None:
        def send(at: int) -> None:
            bench.service.operator.send(method, f"/v1/tensors/t{at}", body(at), NPY)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(send, range(size)))

    def npy(at: int) -> bytes:
        np.save(file := io.BytesIO(), np.full(WIDTH, at, np.int32))
        return file.getvalue()

    def add_up() -> None:
        nodes = [waves.node("Add", f"s{at} t{at}", f"s{at + 1}") for at in range(size)]
        constants = {f"t{at}": {"ref": f"t{at}"} for at in range(size)} | {"s0": {"ref": "t0"}}
        job = bench.tenant.job({"constants": constants, "nodes": nodes, "outputs": [f"s{size}"]})
        found = bench.service.operator.send("POST", JOBS, encode(job))["outputs"][f"s{size}"]
        np.testing.assert_array_equal(found["data"], [sum(range(size))] * WIDTH)

    yield "store", partial(each, "PUT", npy)
    yield "list", partial(_pages, bench.service, "/v1/tensors")
    yield "use", add_up
    yield "restore", partial(_restore, bench)
    yield "delete", partial(each, "DELETE", lambda _: None)


def _body(bench: Bench, size: int) -> Phases:
    count = size // len("-0.125,")
    wave = {
        "nodes": [waves.node("Neg", "x", "n"), waves.node("ReduceMin", "n", "y")],
        "outputs": ["y"],
    }
    x = {"dtype": "f32", "shape": [count], "data": [-0.125] * count}
    body = encode(bench.tenant.job(wave) | {"inputs": {"x": x}})

    def run() -> None:
        found = bench.tenant.client.send("POST", JOBS, body)["outputs"]["y"]["data"]
        np.testing.assert_array_equal(found, [0.125])

    yield "first", run
    yield "again", run


# Each trial, and its usual size.
TRIALS: dict[str, tuple[Callable[[Bench, int], Phases], int]] = {
    "chain": (partial(_wave, _chain), 3000),
    "layers": (partial(_wave, _layers), 1000),
    "tree": (partial(_wave, _tree), 3000),
    "tenants": (_tenants, 1000),
    "tensors": (_tensors, 1000),
    "body": (_body, 6_000_000),
}


def prepare(bench: Bench) -> Measurement:
    for name, (trial, usual) in TRIALS.items():
        size = usual // 100 if bench.small else usual
        with bench.report.attempt(f"{bench.name} {name}"):
            before, after = (_costs(bench, name, trial, at) for at in (size, size * FACTOR))
            for what, cost in before.items():
                unit = "MiB" if what == "memory" else "ms"
                note = f"{cost:,.0f} {unit} at {size:,}; {after[what]:,.0f} at {size * FACTOR:,}"
                yield bounded(
                    f"{bench.name} {name} {what}", "times", after[what] / cost, LIMIT, note
                )


def _costs(
    bench: Bench, name: str, trial: Callable[[Bench, int], Phases], size: int
) -> dict[str, float]:
    folder = bench.folder / f"{name}-{size}"
    folder.mkdir()
    own = dataclasses.replace(bench, folder=folder)
    served = crowd.private_service(own, "")
    own = dataclasses.replace(own, service=served, tenant=served.tenant("a", bench.tenant.device))
    gateway, costs = psutil.Process(served.process.popen.pid), {}
    processes = [gateway, *gateway.children()]
    idle_mib = _peak_mib(processes)
    try:
        for what, phase in trial(own, size):
            costs[what] = once_us(phase) / 1e3
        return costs | {"memory": max(_peak_mib(processes) - idle_mib, LEAST_MIB)}
    finally:
        served.process.popen.terminate()
        served.process.popen.wait()


def _peak_mib(processes: list[psutil.Process]) -> float:
    texts = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return sum(int(kib) for text in texts for kib in re.findall(r"VmHWM:\s*(\d+)", text)) / 1024
