"""The OpenAPI document and the job's schema, against the service and against real job files."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import jsonschema_rs
from service import BINARY, OPERATOR, ROOT, URL, Caller, Json, node, tenant

DOCUMENT = Caller("").send("GET", "/openapi.json").ok().json()
WAVE = {
    "inputs": {"x": {"dtype": "f32", "shape": ["n"]}},
    "nodes": [node("Neg", "x", "y"), node("Log", "y", "z")],
    "outputs": ["y", "z"],
}


def closed(schema: Any) -> Any:
    """With no room for a field that it does not describe."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(each) for key, each in schema.items()}
    return inner | {"unevaluatedProperties": False} if "$ref" in schema else inner


def check(caller: Caller, line: str, body: object = None, name: str = "a", **headers: str) -> Any:
    """Makes a request that must succeed, and holds both of its bodies to the document."""
    method, path = line.split()
    operation = DOCUMENT["paths"][path][method.lower()]
    reply = caller.send(method, re.sub(r"{\w+}", name, path), body, **headers).ok()
    pairs = [(operation["responses"][str(reply.status)], reply.json())]
    for described, value in pairs + ([(operation["requestBody"], body)] if body else []):
        schema = described["content"]["application/json"]["schema"]
        jsonschema_rs.validate(closed(schema | {"components": DOCUMENT["components"]}), value)
    return reply.json()


def test_real_replies_have_just_the_fields_described() -> None:
    caller = tenant()
    check(caller, "PUT /v1/waves/{name}", WAVE)
    check(caller, "PUT /v1/tensors/{name}", {"dtype": "f32", "data": [1, "NaN"]})
    check(caller, "POST /v1/tensors/{name}/rows", [3])
    job = {"wave": "a", "inputs": {"x": {"ref": "a"}}, "store": {"y": "y"}, "explain": True}
    check(caller, "POST /v1/jobs", job)
    queued = check(caller, "POST /v1/jobs", job, Prefer="respond-async")["id"]
    caller.send("GET", f"/v1/jobs/{queued}/events")
    assert check(caller, "GET /v1/jobs/{id}", name=queued)["status"] == "succeeded"
    x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
    check(caller, "POST /v2/models/{name}/infer", {"inputs": [x]})
    question = {"op": "Add", "in": [{"dtype": "f16", "shape": [3]}, 1], "outputs": 1}
    assert check(caller, "POST /v1/contracts", question)["constants"][1]["dtype"] == "f16"
    check(OPERATOR, "POST /v1/admin/tenants/{name}/tokens", {"label": "a"}, caller.name)
    others = ("/v1/jobs/", "/v1/modules/", "/v1/schema", "/metrics", "/openapi.json")
    for path, operations in DOCUMENT["paths"].items():
        if "get" in operations and path != "/" and not path.startswith((*others, "/console/")):
            who, name = (OPERATOR, caller.name) if "/admin/" in path else (caller, "a")
            check(who, f"GET {path}", name=name)


def test_each_method_that_is_routed_is_described() -> None:
    paths = DOCUMENT["paths"]
    for path, operations in paths.items():
        # A tensor's name can end in /rows.
        methods = {*operations, *paths[path.removesuffix("/rows")]}
        allowed = OPERATOR.send("TRACE", re.sub(r"{\w+}", "a", path)).headers["Allow"]
        assert set(allowed.lower().split(",")) - {"head"} == methods, path


def test_job_files_are_held_to_their_schema() -> None:
    schema = json.loads(subprocess.check_output([BINARY, "schema", "job"]))
    files = [*ROOT.glob("examples/*.json"), *ROOT.glob("examples/[kn]*/*.json")]
    files += ROOT.glob("examples/*/*/job.json")
    assert len(files) > 10
    for file in files:
        jsonschema_rs.validate(schema, json.loads(file.read_text()))
    job = {"$schema": "job.schema.json", "wave": WAVE, "inputs": {"x": [1]}}
    served = tenant().send("GET", "/v1/schema").json()
    jsonschema_rs.validate(served, job)
    tenant().send("POST", "/v1/jobs", job).ok()
    for wrong in ({"input": WAVE}, {"wave": WAVE | {"nodes": [node("Ngt", "x", "y")]}}):
        assert not jsonschema_rs.is_valid(schema, job | wrong)
    assert not jsonschema_rs.is_valid(served, job | {"inputs": {"x": {"file": "x.npy"}}})


def test_a_count_may_have_a_point_as_the_schema_allows() -> None:
    wave = {
        "inputs": {"x": {"dtype": "u8", "shape": [1.0, 2.0]}},
        "nodes": [
            node("Transpose", "x", "t", perm=[1.0, 0.0]),
            node("Concat", "t t", "y", axis=1.0),
        ],
        "outputs": ["y"],
    }
    x: Json = {"shape": [1.0, 2.0], "data": [3, 4]}
    caller, job = tenant(), {"wave": wave, "inputs": {"x": x}, "limits": {"timeout_ms": 6e4}}
    assert check(caller, "POST /v1/jobs", job)["outputs"]["y"]["data"] == [3, 3, 4, 4]
    x["shape"] = [1.0, 2.5]
    caller.send("POST", "/v1/jobs", job).refused(422, "invalid-field", "2.5")


def test_a_contract_shows_only_what_a_token_may_read() -> None:
    owner = tenant()
    owner.send("PUT", "/v1/waves/a", WAVE).ok()
    x = {"dtype": "f32", "shape": [3]}
    question = {"op": "Call", "in": [x], "attrs": {"wave": "a"}, "outputs": 2}
    assert check(owner, "POST /v1/contracts", question)["outputs"] == [x, x]
    for scope in ({"actions": ["read"]}, {"actions": ["run"]}, {"prefixes": ["b"]}):
        owner.narrowed(**scope).send("POST", "/v1/contracts", question).refused(403, "forbidden")
    tenant().send("POST", "/v1/contracts", question).refused(404, "not-found")


def schemathesis(folder: Path, settings: str, *options: str) -> None:
    config = Path(__file__).with_name("schemathesis.toml").read_text()
    hooks = f"hooks = {json.dumps(str(Path(__file__).with_name('refusals.py')))}\n"
    (folder / "schemathesis.toml").write_text(hooks + config + settings)
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{URL}/openapi.json"]
    command += [f"--header=Authorization: Bearer {OPERATOR.token}", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_schemathesis_finds_nothing(tmp_path: Path) -> None:
    schemathesis(tmp_path, "")


def test_nor_does_it_among_things_that_exist(tmp_path: Path) -> None:
    name = tenant().name
    OPERATOR.send("PUT", f"/v1/waves/{name}", WAVE).ok()
    OPERATOR.send("PUT", f"/v1/tensors/{name}", {"dtype": "f32", "data": [1]}).ok()
    settings = f'[parameters]\n"path.name" = "{name}"\n'
    options = ["--include-path-regex=name", "--exclude-method=DELETE", "--phases=fuzzing"]
    schemathesis(tmp_path, settings, *options)
