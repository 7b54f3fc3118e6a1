"""A check for schemathesis: a request that fits the schema may be refused only for a cause that
no schema can state."""

import re
from typing import Any

import schemathesis
from schemathesis import Case, CheckContext, Response

# What exists, and how busy the service is.
STATE = {"not-found", "conflict", "precondition-failed", "overloaded"}
# These bodies are programs and tensors, which have rules of their own.
PROGRAMS = re.compile(r"(PUT|POST) /(v1/(jobs|contracts|tensors|waves|modules)|v2)")
# How the service says that JSON has the wrong form, which is for the schema to say.
FORM = re.compile(
    r"invalid (type|value|length)|missing field|(unknown|no) (field|value)|did not match"
)
# Each operation's other causes.
RULES = {
    "POST /v1/jobs": "an Idempotency-Key is",
    "GET /v1/admin/usage": "is not a time|ends before",
    "POST /v1/admin/tenants/{name}/tokens": "not a time|has passed|not both|no name|one line",
}


def is_excused(case: Case[Any], response: Response) -> bool:
    problem, operation = response.json(), case.operation.label
    if problem["code"] in STATE or re.search(RULES.get(operation, "$^"), problem["detail"]):
        return True
    if not PROGRAMS.match(operation):
        return False
    # With that header, the JSON is only a part of the body.
    if case.media_type != "application/json" or "Inference-Header-Content-Length" in case.headers:
        return response.status_code in (400, 415, 422)
    return response.status_code == 422 and not FORM.match(problem["detail"])


@schemathesis.check
def valid_requests_are_accepted(_: CheckContext, response: Response, case: Case[Any]) -> None:
    if case.meta and case.meta.generation.mode.is_positive and 400 <= response.status_code < 500:
        assert is_excused(case, response), "a request that fits the schema was refused"
