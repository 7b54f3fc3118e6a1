"""Many tenants, each with weights of its own and a small job on them."""

import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from harness import service
from harness.bench import Bench
from harness.client import Client, encode
from harness.service import JOBS, Service, Tenant

WIDTHS = (128, 64)
WEIGHTS = np.random.default_rng(0).normal(0, 0.1, WIDTHS).astype(np.float32)
ROW = np.random.default_rng(1).standard_normal((1, WIDTHS[0])).round(3)
WAVE = {
    "constants": {"w": {"ref": "w"}},
    "nodes": [
        {"op": "MatMul", "in": ["x", "w"], "out": ["h"]},
        {"op": "Relu", "in": ["h"], "out": ["y"]},
    ],
    "outputs": ["y"],
}
PROCESSES = min(8, len(os.sched_getaffinity(0)))


def private_service(bench: Bench, settings: str) -> Service:
    """A server of the workload's own, with only the device that it uses."""
    config = bench.folder / "wavegate.toml"
    config.write_text(f"devices = [{bench.tenant.device.split(':')[0]!r}]\n{settings}")
    binary, arguments = bench.service.binary, [f"--config={config}"]
    return service.serve(bench.processes, binary, bench.folder, arguments, bench.folder.name)


@dataclass(frozen=True)
class Member:
    tenant: Tenant
    scale: float

    @classmethod
    def join(cls, operator: Client, device: str, number: int) -> "Member":
        member = cls(service.enrol(operator, f"member-{number}", device), 1 + number / 1024)
        member.tenant.store("w", WEIGHTS * np.float32(member.scale))
        return member

    def run(self) -> float:
        """Runs and checks its job, and gives the milliseconds that this took."""
        x = {"dtype": "f32", "shape": ROW.shape, "data": ROW.tolist()}
        body = encode({"wave": WAVE, "inputs": {"x": x}, "device": self.tenant.device})
        with self.tenant.client.repeater(JOBS, body) as post:
            started = time.perf_counter()
            reply = post()
            taken = time.perf_counter() - started
        expected = np.maximum(ROW @ WEIGHTS * self.scale, 0)[0]
        if not np.allclose(
            json.loads(reply)["outputs"]["y"]["data"], expected, 0, 1e-5 * self.scale
        ):
            raise RuntimeError("a tenant got a wrong answer")
        return taken * 1e3


def gather(served: Service, device: str, numbers: range) -> list[Member]:
    """Tenants that have each run their job."""
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(partial(_arrive, served.operator, device), numbers, chunksize=10))


def _arrive(operator: Client, device: str, number: int) -> Member:
    member = Member.join(operator, device, number)
    member.run()
    return member
