"""Runs an in-process peer in a process of its own, where it can neither slow nor end the rest."""

import contextlib
import multiprocessing
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import psutil

from harness.bench import Bench

CALL_SECONDS = 90


class Worker:
    def __init__(self, bench: Bench, module: str, env: dict[str, str]) -> None:
        self._module = module
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        process = psutil.Process(self._pool.submit(_set_up, env).result(CALL_SECONDS))
        bench.cleanup.callback(_kill, process)
        self.call("start")

    def call(self, function: str, *arguments: object) -> Any:
        name = f"harness.peers.{self._module}:{function}"
        return self._pool.submit(_call, name, arguments).result(CALL_SECONDS)


def start(bench: Bench, peers: dict[str, tuple[str, dict[str, str]]]) -> dict[str, Worker]:
    """Starts each named peer from its module, with more environment variables."""
    wanted = peers if bench.with_peers else {}
    calls = {name: partial(Worker, bench, *peer) for name, peer in wanted.items()}
    return bench.each("at its start", calls)


def _set_up(env: dict[str, str]) -> int:
    os.environ.update(env)
    return os.getpid()


def _call(name: str, arguments: tuple[object, ...]) -> object:
    return pkgutil.resolve_name(name)(*arguments)


def _kill(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
