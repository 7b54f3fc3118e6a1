"""Files of many tensors and results in binary, checked by the format's own library."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load, load_file, save, save_file
from service import DTYPES, Caller, Json, Reply, node, sample, tenant

MEDIA_TYPE = "application/x-safetensors"
MANY = {f"layer.{name}": sample(dtype, 3, 5) for name, dtype in DTYPES.items()} | {
    "empty": sample(DTYPES["f32"], 0, 2),
    "scalar": sample(DTYPES["i16"]),
    "large": sample(DTYPES["f32"], 700, 1000),
}
TWO = {"nodes": [node("Neg", "x", "y"), node("Less", "x y", "below")], "outputs": ["below", "y"]}
X = {"x": {"dtype": "f64", "data": [1, -2, 3]}}


def upload(caller: Caller, file: bytes, name: str = "model", **headers: str) -> Reply:
    return caller.send("PUT", f"/v1/tensors/{name}", file, Content_Type=MEDIA_TYPE, **headers)


def by_hand(header: Json, data: bytes) -> bytes:
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype: str, shape: list[int], start: int, end: int) -> Json:
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def assert_same(actual: dict[str, Any], expected: dict[str, Any]) -> None:
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def test_a_file_comes_back_with_what_has_joined_its_folder() -> None:
    caller = tenant()
    assert upload(caller, save(MANY, {"format": "np"})).status == 201
    assert caller.names() == sorted(f"model/{key}" for key in MANY)
    caller.send("POST", "/v1/tensors/model/empty/rows", [[1, 2]]).ok()
    keep = {"store": {"below": "model2"}, "keep": {"y": "model/kept"}}
    caller.send("POST", "/v1/jobs", {"wave": TWO, "inputs": X} | keep).ok()
    more = {"empty": np.array([[1, 2]], np.float32), "kept": np.array([-1.0, 2, -3])}
    assert_same(load(caller.send("GET", "/v1/tensors/model", Accept=MEDIA_TYPE).body), MANY | more)
    one = caller.send("GET", "/v1/tensors/model/scalar", Accept=MEDIA_TYPE)
    assert_same(load(one.body), {"scalar": MANY["scalar"]})
    tenant().send("GET", "/v1/tensors/model", Accept=MEDIA_TYPE).refused(404, "not-found")


def test_bf16_travels() -> None:
    caller = tenant()
    upload(caller, by_hand({"w": entry("BF16", [2], 0, 4)}, b"\x80\x3f\x00\xc0")).ok()
    assert caller.send("GET", "/v1/tensors/model/w").json()["data"] == [1, -2]


GOOD = {"a": entry("U8", [2], 0, 2)}


@pytest.mark.parametrize(
    ("file", "status", "code", "cause"),
    [
        (b"", 400, "bad-request", "safetensors"),
        (b"version https://git-lfs", 400, "bad-request", "header claims"),
        (by_hand(GOOD, b"1"), 422, "data-length", "model/a: u8[2] takes 2 bytes"),
        (by_hand(GOOD, b"123"), 422, "data-length", "after its last tensor"),
        (by_hand(GOOD | {"b": entry("U8", [2], 1, 3)}, b"123"), 400, "bad-request", "offset"),
        (by_hand(GOOD | {"b": entry("BOOL", [1], 2, 3)}, b"123"), 422, "invalid-value", "model/b"),
        (by_hand(GOOD | {"b c": entry("U8", [1], 2, 3)}, b"123"), 422, "invalid-name", "b c"),
        (by_hand({"a": entry("F8_E4M3", [1], 0, 1)}, b"1"), 400, "bad-request", "F8_E4M3"),
        (by_hand({"a": entry("U8", [1] * 9, 0, 1)}, b"1"), 422, "rank-mismatch", "rank 9"),
        (by_hand({"a": entry("U8", [1 << 39], 0, 1 << 39)}, b""), 429, "quota-exceeded", "stored"),
    ],
)
def test_a_bad_file_stores_nothing(file: bytes, status: int, code: str, cause: str) -> None:
    caller = tenant()
    upload(caller, file).refused(status, code, cause)
    assert caller.names() == []


def test_scopes_and_preconditions_hold_for_each_tensor() -> None:
    owner, file = tenant(), save({"a1": np.zeros(1), "b1": np.ones(1)})
    narrow = owner.narrowed(prefixes=["model/a"])
    upload(narrow, file).refused(403, "forbidden", "model/b1")
    upload(owner, file, "shared").refused(403, "forbidden")
    upload(owner, file, If_None_Match="*").ok()
    upload(owner, file, If_None_Match="*").refused(412, "precondition-failed")
    assert load(narrow.send("GET", "/v1/tensors/model", Accept=MEDIA_TYPE).body).keys() == {"a1"}
    runner = owner.narrowed(actions=["run"])
    runner.send("GET", "/v1/tensors/model", Accept=MEDIA_TYPE).refused(403, "forbidden")


def test_a_result_comes_in_binary(tmp_path: Path) -> None:
    caller, job = tenant(), {"wave": TWO, "inputs": X}
    (file := tmp_path / "y").write_bytes(
        caller.send("POST", "/v1/jobs", job, Accept=MEDIA_TYPE).body
    )
    assert_same(load_file(file), {"below": np.array([0, 1, 0], bool), "y": np.array([-1.0, 2, -3])})
    result = json.loads(safe_open(file, "np").metadata()["result"])  # type: ignore[no-untyped-call]
    assert list(result["outputs"]) == ["below", "y"]
    assert result["outputs"]["y"] == {"dtype": "f64", "shape": [3]}

    job["store"] = {"below": "below"}
    reply = caller.send("POST", "/v1/jobs", job, Accept="application/x-npy")
    assert np.load(io.BytesIO(reply.body)).tolist() == [-1, 2, -3]
    job["store"] = {}
    caller.send("POST", "/v1/jobs", job, Accept="application/x-npy").refused(
        415, "unsupported-media-type", "returns 2"
    )


def test_binary_has_room_for_what_json_has_not() -> None:
    count = (8 << 20) + 1
    bounds = {
        name: {"dtype": "i64", "data": n} for name, n in zip("abc", (0, count, 1), strict=True)
    }
    job = {"wave": {"constants": bounds, "nodes": [node("Range", "a b c", "y")], "outputs": ["y"]}}
    tenant().send("POST", "/v1/jobs", job).refused(422, "memory-limit", "in binary")
    reply = tenant().send("POST", "/v1/jobs", job, Accept=MEDIA_TYPE)
    assert np.array_equal(load(reply.ok().body)["y"], np.arange(count))
    poor = tenant(host_memory_bytes=32 << 20).send("POST", "/v1/jobs", job, Accept=MEDIA_TYPE)
    poor.refused(422, "memory-limit", "host_memory_bytes")


def test_the_command_line_puts_and_gets_a_file(tmp_path: Path) -> None:
    caller = tenant()
    save_file(MANY, tmp_path / "up.safetensors")
    said = caller.command("tensors", "put", "model", tmp_path / "up.safetensors").stdout
    assert said == f"stored {len(MANY)} tensors under model/\n"
    caller.command("tensors", "get", "model", tmp_path / "down.safetensors").check_returncode()
    assert_same(load_file(tmp_path / "down.safetensors"), MANY)


def test_a_job_file_names_tensors_in_files(tmp_path: Path) -> None:
    caller, (x, w, b) = tenant(), np.arange(12.0).reshape(3, 2, 2)
    save_file({"w": w, "b": b}, tmp_path / "weights.safetensors")
    save_file({"x": x}, tmp_path / "x.safetensors")

    def run(constants: object, inputs: object) -> str:
        wave = {"constants": constants, "nodes": [node("Gemm", "x w b", "y")], "outputs": ["y"]}
        (tmp_path / "job.json").write_text(json.dumps({"wave": wave, "inputs": inputs}))
        (tmp_path / "y.npy").unlink(missing_ok=True)
        done = caller.command("run", tmp_path / "job.json", "--output", tmp_path / "y.npy")
        assert done.returncode or np.array_equal(np.load(tmp_path / "y.npy"), x @ w + b)
        assert caller.names() == []
        return done.stderr

    file = {"file": "weights.safetensors"}
    assert run("./weights.safetensors", "x.safetensors") == ""
    picked = {name: file | {"tensor": name} for name in "wb"}
    assert run(picked, {"x": {"file": ".\\x.safetensors"}}) == ""
    assert 'has 2 tensors: name one with "tensor"' in run(picked, {"x": file})
    assert 'unknown tensor "W"; the nearest known name is "w"' in run(
        picked, {"x": file | {"tensor": "W"}}
    )


def test_a_file_can_be_a_job_with_its_inputs() -> None:
    caller, tensors = (
        tenant(),
        {"a": np.arange(3, dtype=np.int16), "b": np.full((2, 1), 7, np.int16)},
    )
    wave = {"nodes": [node("Sum", "a b c", "y")], "outputs": ["y"]}

    def file(**inputs: object) -> bytes:
        return bytes(save(tensors, {"job": json.dumps({"wave": wave, "inputs": inputs})}))

    c = {"dtype": "i16", "data": 100}
    y = caller.send("POST", "/v1/jobs", file(c=c)).ok().json()["outputs"]["y"]
    assert y == {"dtype": "i16", "shape": [2, 3], "data": [107, 108, 109] * 2}
    caller.send("POST", "/v1/jobs", file(c=c, a=c)).refused(422, "duplicate-name")
    for damaged in (file(c=c)[:-1], file(c=c) + b" "):
        caller.send("POST", "/v1/jobs", damaged).refused(422, "data-length", "10 bytes")
    caller.send("POST", "/v1/jobs", save(tensors)).refused(422, "missing-field", "`job`")
