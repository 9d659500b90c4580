"""Schemathesis invents requests, valid and not, from the OpenAPI document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.specs.openapi import checks

from servers import HANGING

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
# An invented body almost never fits a model, and its other fields would go untried.
FITTING = {
    "/plan": {"model": "cartpole-swingup", "observation": HANGING, "deadline_ms": 20},
    "/infer": {"model": "moons", "inputs": [[0.1, 0.4]], "max_evaluations": 100},
}
QUICK = settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def conforms(case):
    case.call_and_validate(checks=CHECKS)
    if case.path in FITTING and isinstance(case.body, dict):
        case.body |= FITTING[case.path]
        case.call_and_validate(checks=CHECKS)


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_replies_are_as_documented(server, mode):
    document = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    operations = [found.ok() for found in document.get_all_operations()]
    if mode == schemathesis.GenerationMode.NEGATIVE:  # The others take nothing that could be wrong.
        operations = [operation for operation in operations if operation.body or operation.query]
    assert len(operations) >= 4
    for operation in operations:
        QUICK(given(operation.as_strategy(generation_mode=mode))(conforms))()
