"""Loads a server with wrk, and checks every reply."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.client import HOST, Client
from harness.processes import Process
from harness.timing import Array, clock

SCRIPT = Path(__file__).with_name("load.lua")
QUERIES = 16

# Raises unless it is given a query's index and right answer.
Check = Callable[[int, Array], None]


@dataclass(frozen=True)
class Endpoint:
    """A model on a server."""

    process: Process
    client: Client
    path: str
    bodies: Sequence[bytes] = ()
    check: Check | None = None

    def warm(self) -> None:
        with self.client.repeater(self.path, self.bodies[0]) as post:
            clock(post)


@dataclass(frozen=True)
class Load:
    requests_per_second: float
    p50_us: float
    p99_us: float
    # The server's, with all its processes.
    cores: float
    # Refused with 429, and failed at their deadlines. Neither counts among the requests.
    shed_per_second: float
    late_per_second: float


@dataclass(frozen=True)
class Wrk:
    # The unpacked output of `bench/pack`, or else wrk is on the PATH.
    pack: Path | None
    threads: int

    def run(
        self,
        endpoint: Endpoint,
        connections: int,
        seconds: int,
        pause_ms: int = 0,
        *,
        may_shed: bool = False,
    ) -> Load:
        threads = min(connections, self.threads, QUERIES)
        command = [
            *("wrk", f"-t{threads}", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"),
            *(f"-H{name}: {value}" for name, value in endpoint.client.headers.items()),
            *(f"-s{SCRIPT}", f"http://{HOST}:{endpoint.client.port}{endpoint.path}"),
            *("--", str(pause_ms), *(body.decode() for body in endpoint.bodies[:threads])),
        ]
        started, used = time.monotonic(), endpoint.process.cpu_seconds()
        wrk = subprocess.run(command, env=self._environment(), capture_output=True, check=False)
        cores = (endpoint.process.cpu_seconds() - used) / (time.monotonic() - started)
        if wrk.returncode:
            raise RuntimeError(f"wrk failed: {(wrk.stdout + wrk.stderr).decode()}")
        requests, duration_us, p50_us, p99_us, lost, shed, late = _check(
            endpoint, wrk.stdout.decode()
        )
        if shed + late and not may_shed:
            raise RuntimeError(f"{shed:.0f} requests got 429, and {late:.0f} timed out")
        if lost or not requests:
            raise RuntimeError(f"{requests:.0f} requests were answered and {lost:.0f} lost")
        rate = 1e6 / duration_us
        return Load(
            (requests - shed - late) * rate, p50_us, p99_us, cores, shed * rate, late * rate
        )

    def _environment(self) -> dict[str, str] | None:
        if not self.pack:
            return None
        usr = self.pack / "usr"
        return {
            "PATH": f"{usr}/bin",
            "LD_LIBRARY_PATH": f"{usr}/lib/{os.uname().machine}-linux-gnu",
            "LUA_PATH": f"{next(usr.glob('share/luajit*'))}/?.lua;;",
        }


def _check(endpoint: Endpoint, output: str) -> list[float]:
    """Checks the replies that the script collected, and gives its totals."""
    totals = []
    for line in output.splitlines():
        match line.split("\t"):
            case ["totals", *numbers]:
                totals = [float(number) for number in numbers]
            case ["refusal", reply]:
                raise RuntimeError(f"a request was refused: {reply[:1000]}")
            case ["answer", query, data] if endpoint.check:
                endpoint.check(int(query), np.array(json.loads(data), np.float64))
    return totals
