"""The wheel, built from the binary under test and installed in a new environment."""

import importlib
import os
import re
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file
from service import BINARY, DTYPES, ROOT, URL, blocks, node, probe, sample, tenant

COPY = {"nodes": [node("Identity", "x", "y")], "outputs": ["y"]}
PACKAGES = "lib/python{}.{}/site-packages".format(*sys.version_info)


@pytest.fixture(scope="module")
def environment(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run(["strip", "-o", folder / "stripped", BINARY], check=True)
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    settings = os.environ | {"WAVEGATE_BINARY": str(folder / "stripped")}
    subprocess.run(build, cwd=ROOT / "clients/python", env=settings, check=True)
    (folder / "stripped").unlink()
    venv.create(folder)
    # NumPy is lent, so that no index is needed.
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / PACKAGES / part.name).symlink_to(part)
    pip = [sys.executable, "-m", "pip", f"--python={folder}/bin/python", "install", "--no-index"]
    subprocess.run([*pip, *folder.glob("*.whl")], check=True)
    return folder


@pytest.fixture(scope="module")
def wg(environment: Path) -> Any:
    sys.path.append(str(environment / PACKAGES))
    return importlib.import_module("wavegate")


@pytest.fixture
def client(wg: Any) -> Iterator[Any]:
    with wg.connect(URL, tenant().token) as opened:
        yield opened


def as_new_user(environment: Path, script: str) -> subprocess.Popen[str]:
    """With no toolchain on the path, and away from the checkout."""
    kept = {name: os.environ[name] for name in os.environ if name.startswith(("OCL_", "CUDA_"))}
    settings = kept | {
        "PATH": "/usr/bin:/bin",
        "HOME": str(environment),
        "TMPDIR": str(environment),
    }
    command = [str(environment / "bin/python"), "-c", script]
    return subprocess.Popen(
        command, cwd=environment, env=settings, stdout=subprocess.PIPE, text=True
    )


def test_the_docs_work_as_they_are_written(environment: Path) -> None:
    script = blocks("python.md", "python")
    promised = [line.split("  # ")[1] for line in script.splitlines() if "print(" in line]
    assert as_new_user(environment, script).communicate()[0].splitlines() == promised
    assert subprocess.check_output([environment / "bin/wavegate", "-V"]).startswith(b"wavegate ")


def test_a_local_service_ends_when_python_is_killed(environment: Path) -> None:
    script = "import time, wavegate; wavegate.local(); print(flush=True); time.sleep(100)"
    with as_new_user(environment, script) as python:
        assert python.stdout
        python.stdout.readline()
        started = psutil.Process(python.pid).children(recursive=True)
        python.kill()
    assert len(started) >= 3
    deadline = time.monotonic() + 60
    while list(environment.glob("tmp*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(environment.glob("tmp*"))
    assert not started[1].is_running()


def test_a_local_service_joins_no_cluster(environment: Path) -> None:
    script = (
        "import os, wavegate; os.environ['WAVEGATE_CLUSTER'] = 'nats://:::'\n"
        "with wavegate.local() as client: print(client.usage()['jobs'])"
    )
    assert as_new_user(environment, script).communicate()[0] == "0\n"


def test_a_local_service_that_cannot_start_says_why(environment: Path) -> None:
    script = (
        "import wavegate\ntry: wavegate.local('/dev/null/data')\nexcept Exception as e: print(e)"
    )
    assert "/dev/null/data" in as_new_user(environment, script).communicate()[0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_come_back_the_same(client: Any, dtype: str) -> None:
    x = sample(DTYPES[dtype], 40, 30)
    for array in (x, x.T, x[::2, ::-1], x.astype(x.dtype.newbyteorder(">")), x[:0], x[0, 0]):
        client.put_tensor("x", array)
        queued = client.submit(COPY, {"x": array}).result()["y"]
        for back in (client.run(COPY, {"x": array})["y"], client.get_tensor("x"), queued):
            np.testing.assert_array_equal(back, np.asarray(array, x.dtype), strict=True)
            assert back.flags.writeable


def test_an_input_too_large_for_a_body_is_streamed(client: Any) -> None:
    x = np.arange(7 << 20)
    assert np.array_equal(client.run(COPY, {"x": x})["y"], x)
    assert list(client.list("tensors")) == []


def test_stored_things(client: Any, wg: Any, tmp_path: Path) -> None:
    save_file({"a": np.ones((1, 2)), "b": np.arange(3)}, file := tmp_path / "m.safetensors")
    client.put_tensor("m", file)
    assert client.append_rows("m/a", np.zeros((1, 2)))["shape"] == [2, 2]
    client.delete("tensors", "m/b")
    cast = {"nodes": [node("Cast", "x", "y", to="bf16")], "outputs": ["y"]}
    assert client.run(cast, {"x": "m/a"}, store={"y": "m/half"}).outputs == {}
    both = {name: array.tolist() for name, array in client.get_tensors("m").items()}
    assert both == {"a": [[1, 1], [0, 0]], "half": client.get_tensor("m/half").tolist()}
    assert both["a"] == both["half"]
    with pytest.raises(wg.Refusal) as refusal:
        client.run(COPY, {"x": "m/b"})
    seen = refusal.value
    assert (seen.status, seen.code, seen.pointer) == (404, "not-found", "/inputs/x/ref")


def test_a_refusal_of_a_large_body_is_heard(wg: Any) -> None:
    with (
        wg.connect(URL, tenant(stored_bytes=1).token) as poor,
        pytest.raises(wg.Refusal) as refusal,
    ):
        poor.put_tensor("x", np.zeros(4 << 20))
    assert refusal.value.code == "quota-exceeded"


def test_a_module_gives_its_value_and_its_log(client: Any, wg: Any) -> None:
    client.put_module("probe", probe())
    assert client.run(module="probe", args={"do": "echo", "value": [1]}).value == [1]
    assert "line 1" in client.run(module="probe", args={"do": "log", "lines": 2}).log
    with pytest.raises(wg.Refusal, match="deadline-exceeded"):
        client.run(module="probe", args={"do": "loop"}, timeout_ms=20)


def test_an_async_job_is_followed_found_again_and_forgotten(client: Any, wg: Any) -> None:
    x = np.array([np.nan, -np.inf, 0.3], np.float32)
    cast = {"nodes": [node("Cast", "x", "y", to="bf16")], "outputs": ["y"]}
    job = client.submit(cast, {"x": x}, idempotency_key="once")
    assert client.submit(cast, {"x": x}, idempotency_key="once").id == job.id
    expected = client.run(cast, {"x": x})["y"]
    np.testing.assert_array_equal(client.job(job.id).result()["y"], expected, strict=True)
    assert (job.status(), job.cancel()) == ("succeeded", "succeeded")
    assert [it["id"] for it in client.list("jobs")] == [job.id]
    job.forget()
    with pytest.raises(wg.Refusal, match="not-found"):
        job.status()
    gather = {"nodes": [node("Gather", "x i", "y")], "outputs": ["y"]}
    with pytest.raises(wg.Refusal, match="index-out-of-range"):
        client.submit(gather, {"x": x, "i": np.int64(3)}).result()


def test_a_guest_is_heard_as_it_goes_and_can_be_cancelled(client: Any, wg: Any) -> None:
    client.put_module("probe", probe())
    args = {"do": "emit", "json": '["é: "]', "count": 3, "then": {"do": "echo", "value": 7}}
    for events in (
        client.stream(module="probe", args=args),
        client.submit(module="probe", args=args).events(),
    ):
        *told, last = events
        assert [it.data for it in told if it.kind == "emit"] == [["é: "]] * 3
        assert (last.kind, last.data.value) == ("result", 7)
    with pytest.raises(wg.Refusal, match="guest-trap"):
        list(client.stream(module="probe", args=args | {"then": {"do": "panic"}}))
    job = client.submit(module="probe", args={"do": "loop"})
    assert job.cancel() == "cancelled"
    with pytest.raises(wg.WavegateError, match="cancelled"):
        job.result()


def test_the_wheel_names_the_oldest_glibc_that_it_runs_on(environment: Path) -> None:
    headers = subprocess.check_output(["objdump", "-p", BINARY], text=True)
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)))
    assert f"-manylinux_2_{newest}_" in next(environment.glob("*.whl")).name
    libraries = set(re.findall(r"NEEDED +(lib\w+)", headers))
    assert libraries <= {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s"}


def test_threads_share_a_client(client: Any) -> None:
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda n: client.run(COPY, {"x": np.int8(n)})["y"], range(64))
    assert list(answers) == list(range(64))


def test_expressions_agree_with_numpy(client: Any, wg: Any) -> None:
    a, b = sample(DTYPES["f32"], 4, 5), sample(DTYPES["f32"], 5, 3)
    formulas: list[Any] = [
        lambda _, x: (x @ b + 1).sum(0) / 2,
        lambda _, x: b.T @ x.T,
        lambda lib, x: lib.where(x > 0, x, -np.inf)[1:, ::-2],
        lambda lib, x: lib.exp(x - x.max(1, keepdims=True)).argmax(1) % 3,
        lambda _, x: (x * np.float32(2))[[2, 0], None],
    ]
    for formula in formulas:
        actual, expected = np.asarray(formula(wg, wg.asarray(a))), formula(np, a)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, strict=True)
    with pytest.raises(wg.WavegateError, match="shape-mismatch"):
        wg.asarray(a) @ a
    assert wg.reshape(wg.asarray(a), wg.tensor([1, 5]) * 2).shape == (2, 10)


def test_a_long_chain_is_one_job(client: Any, wg: Any) -> None:
    x = wg.zeros(2, "i32")
    for _ in range(1500):
        x = x + 1
    assert x.tolist() == [1500, 1500]
    assert client.usage()["jobs"] == 1


def test_a_traced_function_is_a_wave_for_any_batch(client: Any, wg: Any) -> None:
    w, x = sample(DTYPES["f32"], 3, 2), sample(DTYPES["f32"], 5, 3)
    client.put_tensor("w", w)

    def model(x: Any) -> dict[str, Any]:
        y = wg.relu(x @ wg.stored("w")) + w[0]
        return {"y": y, "again": y, "first": x[:, 0]}

    client.put_wave("model", client.trace(model, x=("f32", ["n", 3])))
    result = client.run("model", {"x": x}, explain=True)
    np.testing.assert_allclose(result["again"], np.maximum(x @ w, 0) + w[0], atol=1e-6)
    assert result["first"].tolist() == x[:, 0].tolist()
    assert result.trace["waves"][0]["unbatchable"] is None
    with pytest.raises(ValueError, match="other extents"):
        client.trace(lambda x: x / len(x), x=("f32", ["n"]))
    with pytest.raises(ValueError, match="traced input"):
        client.trace(lambda x: x if x.sum() > 0 else -x, x=("f32", [2]))
