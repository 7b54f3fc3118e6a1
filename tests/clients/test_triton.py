"""The Open Inference Protocol, through `tritonclient.http` and by hand."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from service import BINARY, DTYPES, HOST, Caller, Json, blocks, node, probe, sample, tenant
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

CLIENT = triton.InferenceServerClient(HOST, concurrency=8)
X = np.array([[1, 2], [3, -4], [5, 6]], np.float32)
PAIR = {
    "inputs": {"x": {"dtype": "f32", "shape": ["n", 2]}},
    "constants": {"w": {"ref": "models/w"}},
    "nodes": [node("MatMul", "x w", "y"), node("ArgMax", "x", "top", axis=1, keepdims=0)],
    "outputs": ["y", "top"],
}
W = np.arange(6).reshape(2, 3)
INFER = "/v2/models/models/pair/infer"


def with_pair(**quota: int) -> Caller:
    caller = tenant(**quota)
    caller.send("PUT", "/v1/tensors/models/w", {"dtype": "f32", "data": W.tolist()}).ok()
    caller.send("PUT", "/v1/waves/models/pair", PAIR).ok()
    return caller


def given(array: Any, name: str = "x", *, binary: bool = True) -> Any:
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def request(**changes: object) -> Json:
    return {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} | changes]
    }


def test_health_and_metadata() -> None:
    headers = with_pair().headers
    assert CLIENT.is_server_live(headers)
    assert CLIENT.is_server_ready(headers)
    assert CLIENT.get_server_metadata(headers)["extensions"] == ["binary_tensor_data"]
    assert CLIENT.is_model_ready("models/pair", "1", headers)
    assert not CLIENT.is_model_ready("models/pair", "2", headers)
    assert not CLIENT.is_model_ready("models/pair", "", tenant().headers)
    assert CLIENT.get_model_metadata("models/pair", headers=headers) == {
        "name": "models/pair",
        "versions": ["1"],
        "platform": "wavegate_wave",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
        "outputs": [
            {"name": "y", "datatype": "FP32", "shape": [-1, 3]},
            {"name": "top", "datatype": "INT64", "shape": [-1]},
        ],
    }
    config = CLIENT.get_model_config("models/pair", "1", headers)
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 2]}]


def test_a_shape_that_an_input_decides_is_unknown() -> None:
    caller = tenant()
    inputs = {"x": {"dtype": "f16", "shape": [9]}, "k": {"dtype": "i64", "shape": [1]}}
    wave = {"inputs": inputs, "nodes": [node("TopK", "x k", "y at")], "outputs": ["y"]}
    caller.send("PUT", "/v1/waves/top", wave).ok()
    outputs = CLIENT.get_model_metadata("top", headers=caller.headers)["outputs"]
    assert outputs == [{"name": "y", "datatype": "FP16", "shape": [-1]}]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_goes_both_ways_in_both_forms(dtype: str) -> None:
    caller, inputs = tenant(), {"x": {"dtype": dtype, "shape": ["n", 3]}}
    wave = {"inputs": inputs, "nodes": [node("Transpose", "x", "y")], "outputs": ["y"]}
    caller.send("PUT", "/v1/waves/m", wave).ok()
    for rows, up, down in [
        (40, False, True),
        (2, True, False),
        (0, True, True),
        (9000, True, True),
    ]:
        x, wanted = sample(DTYPES[dtype], rows, 3), [triton.InferRequestedOutput("y", down)]
        result = CLIENT.infer("m", [given(x, binary=up)], outputs=wanted, headers=caller.headers)
        np.testing.assert_array_equal(result.as_numpy("y"), x.T, strict=True)
        assert ("data" in result.get_output("y")) != down


def test_outputs_come_as_they_are_asked_for() -> None:
    headers = with_pair().headers
    result = CLIENT.infer("models/pair", [given(X)], "1", request_id='a"1', headers=headers)
    np.testing.assert_array_equal(result.as_numpy("y"), X @ W)
    assert result.get_response()["id"] == 'a"1'
    for names in (["top", "y"], ["top"]):
        wanted = [triton.InferRequestedOutput(name, name == "y") for name in names]
        result = CLIENT.infer("models/pair", [given(X)], outputs=wanted, headers=headers)
        assert [output["name"] for output in result.get_response()["outputs"]] == names
        assert result.as_numpy("top").tolist() == [1, 0, 1]


def test_concurrent_requests_get_their_own_answers_and_are_metered() -> None:
    caller = with_pair()
    calls = [
        CLIENT.async_infer("models/pair", [given(X + n)], headers=caller.headers) for n in range(24)
    ]
    for n, call in enumerate(calls):
        np.testing.assert_array_equal(call.get_result().as_numpy("y"), (X + n) @ W)
    usage = caller.send("GET", "/v1/usage").json()
    assert (usage["jobs"], usage["failed_jobs"], usage["device_ns"] > 0) == (24, 0, True)


def test_a_module_takes_parameters_as_its_args() -> None:
    caller = tenant()
    caller.send("PUT", "/v1/modules/probe", probe().read_bytes()).ok()
    assert CLIENT.is_model_ready("probe", headers=caller.headers)
    inputs, args = [given(X), given(W, "w")], {"do": "copy-inputs"}
    result = CLIENT.infer("probe", inputs, parameters=args, headers=caller.headers)
    np.testing.assert_array_equal(result.as_numpy("w"), W, strict=True)
    echo = {"do": "echo", "value": "é"}
    result = CLIENT.infer("probe", [], parameters=echo, headers=caller.headers)
    assert json.loads(result.get_response()["parameters"]["result"]) == "é"
    with pytest.raises(InferenceServerException, match="deadline-exceeded"):
        CLIENT.infer("probe", [], parameters={"do": "loop"}, timeout=20_000, headers=caller.headers)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"headers": {}}, r"\[401\] unauthorized"),
        ({"model_name": "other"}, r'\[404\] not-found: there is no wave or module named "other"'),
        ({"inputs": [given(X.T)]}, r"\[422\] shape-mismatch"),
        ({"inputs": [given(X.astype(np.float64))]}, "must be f32"),
        ({"inputs": [given(np.array([b"a"], object))]}, "no tensor holds BYTES"),
        ({"inputs": [given(X), given(X)]}, "given twice"),
        ({"outputs": [triton.InferRequestedOutput("tip")]}, 'the nearest known name is "top"'),
        ({"outputs": [triton.InferRequestedOutput("y", class_count=2)]}, "classification"),
        ({"sequence_id": 7}, "sequence extension"),
        ({"parameters": {"device": "cuda:9"}}, "device-unavailable"),
        ({"request_compression_algorithm": "gzip"}, r"\[415\].*compressed"),
    ],
)
def test_a_refusal_reaches_the_client_with_its_cause(changes: Json, message: str) -> None:
    call = {"model_name": "models/pair", "inputs": [given(X)], "headers": with_pair().headers}
    with pytest.raises(InferenceServerException, match=message):
        CLIENT.infer(**call | changes)


def test_a_route_of_another_extension_is_refused_in_the_protocols_form() -> None:
    with pytest.raises(InferenceServerException, match=r"\[404\] not-found: there is no route"):
        CLIENT.get_model_repository_index(tenant().headers)


def test_binary_data_must_match_its_sizes() -> None:
    caller = with_pair()

    def send(size: int, data: bytes, more: int = 0) -> Any:
        head = json.dumps(request(data=None, parameters={"binary_data_size": size})).encode()
        length = str(len(head) + more)
        return caller.send("POST", INFER, head + data, Inference_Header_Content_Length=length)

    assert send(8, X[0].tobytes()).json()["outputs"][0]["data"] == [6, 9, 12]
    send(8, bytes(7)).refused(422, "data-length", "7 bytes are left")
    send(8, bytes(9)).refused(422, "data-length", "last 1 bytes")
    send(4, bytes(4)).refused(422, "data-length", "takes 8 bytes")
    for more in (9, 3, -5):
        send(8, bytes(8), more).refused(400, "bad-request", "Inference-Header-Content-Length")
    caller.send("POST", INFER, request(data=[[1, 2]])).ok()
    caller.send("POST", INFER, request(data=[1])).refused(422, "data-length")
    caller.send("POST", INFER, request(shape=[1 << 30, 2])).refused(422, "data-length")
    long = json.dumps(request(shape=[100, 2], data=[1] * 200)).replace("1, 1]", "1, +1]")
    caller.send("POST", INFER, long.encode()).refused(400, "bad-json")


def test_scopes_and_quotas_hold() -> None:
    owner = with_pair()
    owner.narrowed(actions=["run"], prefixes=["models/"]).send("POST", INFER, request()).ok()
    for outsider in (owner.narrowed(actions=["read"]), owner.narrowed(prefixes=["other/"])):
        outsider.send("POST", INFER, request()).refused(403, "forbidden")
        outsider.send("GET", "/v2/models/models/pair").refused(403, "forbidden")
    tenant().send("POST", INFER, request()).refused(404, "not-found")
    with_pair(concurrent_jobs=0).send("POST", INFER, request()).refused(429, "quota-exceeded")


def test_the_guide_works_as_it_is_written(tmp_path: Path) -> None:
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        classifier (float[batch, 4] input) => (float[batch, 4] output) { output = Softmax(input) }
    """)
    (folder := tmp_path / "model_repository/classifier/1").mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    (tmp_path / "wavegate").symlink_to(BINARY)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/admin.token").write_text(os.environ["WAVEGATE_ADMIN_TOKEN"])
    (tmp_path / "client.py").write_text(
        blocks("triton.md", "python").replace("127.0.0.1:8470", HOST)
    )
    # The service has been started already.
    lines = [line for line in blocks("triton.md", "sh").splitlines() if " serve " not in line]
    script = "\n".join([*lines, f'"{sys.executable}" client.py']).replace("127.0.0.1:8470", HOST)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, text=True
    )
    assert "{'name': 'output', 'datatype': 'FP32', 'shape': [-1, 4]}" in output
    assert output.endswith("[[0.25 0.25 0.25 0.25]]\n")
