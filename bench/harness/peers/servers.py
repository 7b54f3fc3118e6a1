"""Starts the peers that serve a model over HTTP. All speak the Open Inference Protocol."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.bench import Bench
from harness.client import HOST, Client, encode, free_port
from harness.load import Check, Endpoint
from harness.model import Model
from harness.processes import Process

TRITON_BATCH_ROWS = 64


@dataclass(frozen=True)
class Settings:
    """What serves one model best."""

    answer_width: int
    triton_instances: int
    cpu_processes: int


@dataclass(frozen=True)
class Server:
    process: Process
    port: int
    # Its models for one connection and, unless another peer is far better there, for many.
    alone: str
    crowded: str | None

    def ready(self, rows: list[list[float]], check: Check) -> tuple[Endpoint, Endpoint | None]:
        client = Client(self.port)
        while True:
            try:
                client.send("GET", "/v2/health/ready")
                break
            except (OSError, RuntimeError):
                self.process.wait_a_moment()
        inputs = ({"name": "x", "datatype": "FP32", "shape": [1, len(x)], "data": x} for x in rows)
        bodies = [encode({"inputs": [x]}) for x in inputs]

        def endpoint(model: str) -> Endpoint:
            return Endpoint(self.process, client, f"/v2/models/{model}/infer", bodies, check)

        return endpoint(self.alone), endpoint(self.crowded) if self.crowded else None


def start(bench: Bench, model: Model, settings: Settings) -> dict[str, Server]:
    if bench.on_cpu:
        process, port = _aiohttp(bench, model, "onnx_runtime", settings.cpu_processes)
        return {"aiohttp+ort": Server(process, port, model.name, model.name)}
    servers = {"aiohttp+torch": Server(*_aiohttp(bench, model, "graphed", 1), model.name, None)}
    with bench.report.attempt(f"{bench.name}, triton"):
        servers["triton"] = _triton(bench, model, settings)
    return servers


def _aiohttp(bench: Bench, model: Model, engine: str, processes: int) -> tuple[Process, int]:
    port = free_port()
    arguments = map(str, [engine, model.name, model.folder, port, processes])
    command = [sys.executable, "-m", "harness.peers.web", *arguments]
    return bench.processes.start(f"{bench.folder.name}-aiohttp", command, {}), port


def _triton(bench: Bench, model: Model, settings: Settings) -> Server:
    pack = bench.wrk.pack
    if not pack:
        raise FileNotFoundError("--pack names no output of bench/pack")
    repository = bench.folder / "triton"
    batching = f"instance_group [{{count: {settings.triton_instances} kind: KIND_CPU}}]"
    for name, scheduling in {
        "alone": "instance_group [{count: 1 kind: KIND_CPU}]",
        "crowded": f"{batching} dynamic_batching {{}}",
    }.items():
        _write_triton_model(repository / name, pack, model, settings.answer_width, scheduling)

    home, port = pack / "pytriton/tritonserver", free_port()
    regions = f"wavegate-bench-{os.getpid()}-{port}-"
    bench.cleanup.callback(_remove_shared_memory, regions)
    command: list[str | Path] = [
        *(home / "bin/tritonserver", f"--backend-directory={home}/backends"),
        *(f"--model-repository={repository}", f"--http-address={HOST}", f"--http-port={port}"),
        *("--allow-grpc=false", "--allow-metrics=false", "--exit-timeout-secs=0"),
        f"--backend-config=python,shm-region-prefix-name={regions}",
    ]
    libraries = [os.environ.get("LD_LIBRARY_PATH"), f"{pack}/nvidia_pytriton.libs"]
    env = {"LD_LIBRARY_PATH": ":".join(filter(None, libraries))}
    process = bench.processes.start(f"{bench.folder.name}-triton", command, env)
    return Server(process, port, "alone", "crowded")


def _remove_shared_memory(prefix: str) -> None:
    """Triton leaves it behind unless it is given many seconds to stop."""
    for region in Path("/dev/shm").glob(f"{prefix}*"):
        region.unlink(missing_ok=True)


def _write_triton_model(
    folder: Path, pack: Path, model: Model, answer_width: int, scheduling: str
) -> None:
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(f"""
        backend: "python" max_batch_size: {TRITON_BATCH_ROWS} {scheduling}
        input [{{name: "x" data_type: TYPE_FP32 dims: [{model.width()}]}}]
        output [{{name: "y" data_type: TYPE_FP32 dims: [{answer_width}]}}]
        parameters {{key: "name" value {{string_value: "{model.name}"}}}}
        parameters {{key: "folder" value {{string_value: "{model.folder}"}}}}
    """)
    # The backend's Python ignores PYTHONPATH, and cannot work with numpy 2.
    (folder / "1/model.py").write_text(
        f"import sys\nsys.path[:0] = {[f'{pack}/numpy1', *sys.path]!r}\n"
        "from harness.peers.triton_model import TritonPythonModel\n"
    )
