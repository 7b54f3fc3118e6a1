"""The child processes of a run."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

START_SECONDS = 120
STOP_SECONDS = 3


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    log: Path
    started: float

    def wait_a_moment(self) -> None:
        """One turn of a wait for the process to be ready. Fails if it never will be."""
        if self.popen.poll() is not None or time.monotonic() > self.started + START_SECONDS:
            raise RuntimeError(f"{self.log.stem} did not start:\n{self.output()[-1500:]}")
        time.sleep(0.005)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def cpu_seconds(self) -> float:
        """The CPU time that it and its descendants have used."""
        root = psutil.Process(self.popen.pid)
        return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


class Processes:
    """Starts each server in a process group of its own, and ends them all together."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self._running: list[subprocess.Popen[bytes]] = []

    def start(self, name: str, command: Sequence[str | Path], env: Mapping[str, str]) -> Process:
        log = self.logs / f"{name}.log"
        with log.open("wb") as file:
            popen = subprocess.Popen(
                command, env={**os.environ, **env}, stdout=file, stderr=file, process_group=0
            )
        self._running.append(popen)
        return Process(popen, log, time.monotonic())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for popen in self._running:
            popen.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for popen in self._running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                popen.wait(deadline - time.monotonic())
            with contextlib.suppress(ProcessLookupError):
                os.killpg(popen.pid, signal.SIGKILL)
