"""Wavegate, as a user meets it."""

import io
import json
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness import waves
from harness.client import HOST, Client, Json, encode
from harness.processes import Process, Processes
from harness.timing import Array, Timing, clock, median_us

JOBS = "/v1/jobs"
NPY = "application/x-npy"
SETTLE_SECONDS = 1
# Room for the largest tensors and for every connection. The rest is as it comes.
QUOTA = {"memory_bytes": 32 << 30, "stored_bytes": 16 << 30, "concurrent_jobs": 1024}


def bearer(port: int, token: str) -> Client:
    return Client(port, {"Authorization": f"Bearer {token}"})


@dataclass(frozen=True)
class Tenant:
    client: Client
    device: str
    # Whether it stays awake for a timed reply, as the peers on a GPU do for their kernels.
    polls: bool = False

    def upload(self, name: str, npy: Path) -> None:
        self.client.send("PUT", f"/v1/tensors/{name}", npy.read_bytes(), NPY)

    def store(self, name: str, array: NDArray[np.number]) -> None:
        np.save(npy := io.BytesIO(), array)
        self.client.send("PUT", f"/v1/tensors/{name}", npy.getvalue(), NPY)

    def job(self, wave: Json, **inputs: str) -> Json:
        """A job on the named tensors."""
        refs = {port: {"ref": name} for port, name in inputs.items()}
        return {"wave": wave, "inputs": refs, "device": self.device}

    def run(self, job: Json) -> Json:
        return self.client.send("POST", JOBS, encode(job))

    def draw(self, name: str, shape: Sequence[int], dtype: str, low: float, seed: int) -> None:
        """Keeps a tensor on the device that is uniform between `low` and `low + 1`."""
        self.run(self.job(waves.uniform(shape, dtype, low, seed)) | {"keep": {"y": name}})

    def sample(self, name: str, indices: Mapping[int, list[int]]) -> Array:
        """The part of a tensor at the indices given for each axis."""
        output = self.run(self.job(waves.gather(indices), x=name))["outputs"]["y"]
        return np.array(output["data"], np.float64).reshape(output["shape"])

    def settle(self, job: Json) -> None:
        """Runs a job until its waves have stopped moving to other routes, as compiling ends."""
        routes, since = None, time.monotonic()
        while time.monotonic() - since < SETTLE_SECONDS:
            traces = self.run(job | {"explain": True})["trace"]["waves"]
            if routes != (routes := [trace["candidates"] for trace in traces]):
                since = time.monotonic()

    def time(self, job: Json) -> tuple[Timing, Json]:
        """The job's times over HTTP, and what `explain` says of it afterwards.

        If it polls, the trace also has the time of a client that sleeps.
        """
        with self.client.repeater(JOBS, encode(job), polls=self.polls) as post:
            timing = clock(post)
            usage = json.loads(post())["usage"]
        if self.polls:
            with self.client.repeater(JOBS, encode(job)) as post:
                usage["sleeping_client_us"] = median_us(post)
        return timing, self.run(job | {"explain": True})["trace"]["waves"][0] | usage


@dataclass(frozen=True)
class Service:
    process: Process
    operator: Client
    binary: Path
    token: str

    def metric(self, name: str) -> float:
        lines = self.operator.fetch("GET", "/metrics").decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def tenant(self, name: str, device: str, **quota: int) -> Tenant:
        return enrol(self.operator, name, device, **quota)


def enrol(operator: Client, name: str, device: str, **quota: int) -> Tenant:
    request = encode({"name": name, "quota": QUOTA | quota})
    token = operator.send("POST", "/v1/admin/tenants", request)["token"]
    return Tenant(bearer(operator.port, token), device, polls=device.startswith("cuda"))


def serve(
    processes: Processes,
    binary: Path,
    folder: Path,
    arguments: Sequence[str],
    name: str = "wavegate",
    token: str | None = None,
) -> Service:
    token = token or secrets.token_hex(32)
    process = processes.start(
        name,
        [binary, "serve", "--listen", f"{HOST}:0", "--data", folder / "data", *arguments],
        {"WAVEGATE_ADMIN_TOKEN": token},
    )
    while not (ready := re.search(r"listening on http://\S+:(\d+)\n", process.output())):
        process.wait_a_moment()
    return Service(process, bearer(int(ready[1]), token), binary, token)
