"""Measures Wavegate beside its peers. Arguments after `--` go to `wavegate serve`."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import service
from harness.bench import ROOT, Bench, Measurement
from harness.client import Json
from harness.load import Wrk
from harness.processes import Processes
from harness.report import Report
from harness.workloads import (
    auto,
    bulk,
    cluster,
    cold,
    exported,
    growth,
    guests,
    interfaces,
    kernels,
    matmul,
    memory,
    models,
    neighbour,
    operators,
    overload,
    price,
    python_client,
    refine,
    scale,
    score,
    search,
    shares,
    solve,
)

CORES = len(os.sched_getaffinity(0))
WORKLOADS: dict[str, Callable[[Bench], Measurement]] = {
    "score": score.prepare,
    "search": search.prepare,
    "price": price.prepare,
    "solve": solve.prepare,
    "matmul": matmul.prepare,
    "operators": operators.prepare,
    "kernels": kernels.prepare,
    "refine": refine.prepare,
    "models": models.prepare,
    "generate": exported.prepare_generate,
    "auto": auto.prepare,
    "bulk": bulk.prepare,
    "cold": cold.prepare,
    "neighbour": neighbour.prepare,
    "shares": shares.prepare,
    "overload": overload.prepare,
    "memory": memory.prepare,
    "python": python_client.prepare,
    "cluster": cluster.prepare,
    "growth": growth.prepare,
    "scale": scale.prepare,
    "guests": guests.prepare,
    "interfaces": interfaces.prepare,
}
# The workloads `cpu` and `opencl` are these, on that device.
ON_DEVICE = {"cpu": ("score", "search", "price", "models", "operators"), "opencl": ("operators",)}
# PyTorch makes the model of one and is the peer of the other. Only a GPU's machine must have it.
NEED_A_GPU = ("generate", "opencl")


def parse_options() -> argparse.Namespace:
    names = [*WORKLOADS, *ON_DEVICE]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(names)}; all if none is named")
    add("--wavegate", type=Path, default=ROOT / "target/release/wavegate", help="the binary")
    add("--pack", type=Path, help="the folder that bench/pack filled, for Triton and wrk")
    add("--guests", type=Path, help="an earlier run's OUT/guests, to use in place of building")
    add("--out", type=Path, default=ROOT / "target/bench", help="gets results.json and the logs")
    add("--device", default="cuda" if shutil.which("nvidia-smi") else "cpu", help="to pin jobs to")
    add("--no-peers", action="store_true", help="measure Wavegate alone")
    add("--seconds", type=int, default=2, help="the length of each load")
    add("--load-threads", type=int, default=max(2, CORES // 4), help="wrk's threads")
    add("--small", action="store_true", help="tiny sizes, to try the benchmarks themselves")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_intermixed_args(sys.argv[1:split])
    options.serve = sys.argv[split + 1 :]
    usual = [name for name in names if name not in NEED_A_GPU or options.device != "cpu"]
    options.workloads = options.workloads or usual
    if unknown := set(options.workloads) - set(names):
        parser.error(f"there is no workload {unknown.pop()!r}: choose from {', '.join(names)}")
    if not options.wavegate.is_file():
        parser.error(f"{options.wavegate} is missing: build it with `cargo build --release`")
    return options


def runs(options: argparse.Namespace) -> list[tuple[str, str]]:
    """Each workload to run, with its device."""
    chosen: list[tuple[str, str]] = []
    for name in options.workloads:
        chosen += [(each, name) for each in ON_DEVICE.get(name, ())] or [(name, options.device)]
    return list(dict.fromkeys(chosen))


def unpack(pack: Path | None, folder: Path) -> Path | None:
    if not pack:
        return None
    folder.mkdir()
    subprocess.run(["tar", "-xf", pack / "peers.tar.xz", "-C", folder], check=True)
    return folder


def measure(options: argparse.Namespace, cleanup: ExitStack) -> Report:
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wavegate-bench-")))
    # The user's own settings would lead the benchmarks to a real service, cluster or cache.
    for variable in list(os.environ):
        if variable.startswith("WAVEGATE_") and not variable.startswith("WAVEGATE_JAIL"):
            del os.environ[variable]
    # Every compiler starts with an empty cache.
    for variable in ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = str(scratch / variable.lower())
    options.out.mkdir(parents=True, exist_ok=True)
    processes = cleanup.enter_context(Processes(options.out))
    threads = cleanup.enter_context(ThreadPoolExecutor(len(runs(options))))
    pack = threads.submit(unpack, options.pack, scratch / "pack")
    served = service.serve(processes, options.wavegate.resolve(), scratch, options.serve)
    setting: Json = {"command": sys.argv[1:], "cores": CORES}
    report = Report(
        options.out / "results.json", setting | served.operator.send("GET", "/v1/devices")
    )
    wrk = Wrk(pack.result(), options.load_threads)

    def prepare(workload: str, device: str) -> Measurement:
        label = f"{workload}-{device.replace(':', '-')}"
        (scratch / label).mkdir()
        bench = Bench(
            name=f"{device} {workload}" if device in ON_DEVICE else workload,
            tenant=served.tenant(label, device),
            folder=scratch / label,
            service=served,
            processes=processes,
            cleanup=cleanup,
            report=report,
            wrk=wrk,
            seconds=options.seconds,
            with_peers=not options.no_peers,
            small=options.small,
            guests=options.guests or options.out / "guests",
            builds_guests=not options.guests,
        )
        return WORKLOADS[workload](bench)

    # The peers are slow to start, so all start side by side, before anything is measured.
    prepared = {run: threads.submit(prepare, *run) for run in runs(options)}
    threads.shutdown()
    print(f"{'':<32}{'wavegate':>9}{'':<8}{'to the best peer':<20}peers")
    for (workload, device), measurement in prepared.items():
        with report.attempt(f"{workload} on {device}"):
            for row in measurement.result():
                report.add(row)
    return report


def main() -> None:
    options, started = parse_options(), time.monotonic()
    with ExitStack() as cleanup:
        failures = measure(options, cleanup).failures
    seconds = time.monotonic() - started
    print(
        f"{len(failures)} failures, {seconds:.0f} s; the figures are in {options.out}/results.json"
    )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
