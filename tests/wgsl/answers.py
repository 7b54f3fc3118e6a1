"""Runs the test shaders in wgpu on lavapipe, and writes each as a job with the answers to expect.

answers.py FOLDER [SEEDS]
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import wgpu
from numpy.typing import NDArray
from random_shaders import shader

HERE = Path(__file__).parent
SEEDS = 16
GRID = (2, 1, 2)
ITEMS = 256
# The most values that a work-item reports of each kind.
REPORTS = 128
EDGES = [0, 1, 2, 0xFFFFFFFF, 0x80000000, 0x7FFFFFFF, 31, 32]
FEATURES = ["shader-f16", "shader-f64", "shader-int64", "subgroup"]
BINDING = re.compile(r"@binding\((\d+)\) var<([^>]+)> (\w+)")

Array = NDArray[Any]


def buffer(name: str, is_output: bool) -> Array:
    """A shader's own inputs are floats, and its own outputs are compared as words."""
    random = np.random.default_rng(0)
    if name == "words":
        words = random.integers(0, 1 << 32, 1021, np.uint32)
        return np.where(random.random(1021) < 0.25, random.choice(EDGES, 1021), words).astype("u4")
    if is_output:
        return np.zeros(ITEMS * REPORTS if name in ("exact", "close") else 1000, np.uint32)
    return np.asarray(random.integers(1, 128, 1019) * random.choice([-1, 1], 1019) / 64, np.float32)


def run(device: Any, source: str, arrays: dict[int, Array]) -> dict[int, Array]:
    # wgpu has subgroups, but not their directive or this function.
    source += "fn subgroupElect() -> bool { return subgroupInclusiveAdd(1u) == 1u; }"
    module = device.create_shader_module(code=source.replace("enable subgroups;", ""))
    kinds = {"storage": "read-only-storage", "storage, read_write": "storage", "uniform": "uniform"}
    entries = [
        {"binding": int(slot), "visibility": "COMPUTE", "buffer": {"type": kinds[space]}}
        for slot, space, _ in BINDING.findall(source)
    ]
    layout = device.create_bind_group_layout(entries=entries)
    pipeline = device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": module, "entry_point": "main"},
    )
    buffers = {
        slot: device.create_buffer_with_data(data=array, usage="STORAGE|UNIFORM|COPY_SRC")
        for slot, array in arrays.items()
    }
    bound = [{"binding": slot, "resource": {"buffer": each}} for slot, each in buffers.items()]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=bound))
    compute.dispatch_workgroups(*GRID)
    compute.end()
    device.queue.submit([encoder.finish()])
    read = device.queue.read_buffer
    return {slot: np.frombuffer(read(each), np.uint32) for slot, each in buffers.items()}


def tensor(array: Array) -> dict[str, object]:
    dtype = "f32" if array.dtype == np.float32 else "u32"
    return {"dtype": dtype, "shape": [len(array)], "data": array.tolist()}


def case(device: Any, source: str) -> dict[str, object]:
    # A node binds its inputs first.
    declared = sorted(BINDING.findall(source), key=lambda each: "read_write" in each[1])
    names = [name for _, _, name in declared]
    source = BINDING.sub(lambda m: f"@binding({names.index(m[3])}) var<{m[2]}> {m[3]}", source)
    outputs = [name for _, space, name in declared if "read_write" in space]
    arrays = {name: buffer(name, name in outputs) for name in names}
    inputs = {name: tensor(arrays[name]) for name in names if name not in outputs}
    results = run(device, source, dict(enumerate(arrays.values())))

    expected = {name: results[names.index(name)] for name in outputs}
    for name in ("exact", "close"):
        # Room for one more report than wgpu is seen to make.
        reports = len(np.trim_zeros(expected[name], "b")) // ITEMS + 2
        expected[name] = expected[name][: reports * ITEMS]
    expected["close"] = expected["close"].view(np.float32)
    answers = {name: tensor(array) for name, array in expected.items()}
    types = [{"dtype": each["dtype"], "shape": each["shape"]} for each in answers.values()]
    attrs = {"language": "wgsl", "source": source, "workgroups": GRID, "outputs": types}
    node = {"op": "Kernel", "in": list(inputs), "out": outputs, "attrs": attrs}
    job = {"wave": {"nodes": [node], "outputs": outputs}, "inputs": inputs}
    return {"job": job, "expected": answers}


def main(folder: Path, seeds: int) -> None:
    adapters = wgpu.gpu.enumerate_adapters_sync()
    lavapipe = [a for a in adapters if "llvmpipe" in a.summary and "Vulkan" in a.summary]
    if not lavapipe:
        sys.exit("lavapipe is missing: install Debian's mesa-vulkan-drivers")
    device = lavapipe[0].request_device_sync(required_features=FEATURES)
    sources = {path.stem: path.read_text() for path in (HERE / "shaders").glob("*.wgsl")}
    sources |= {f"seed-{seed}": shader(seed) for seed in range(seeds)}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, source in sources.items():
        written = case(device, source + (HERE / "frame.wgsl").read_text())
        (folder / f"{name}.json").write_text(json.dumps(written, allow_nan=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else SEEDS)
