"""The OpenAPI document is exact: its examples run, and generated requests get only the replies that it lists."""

import os
from contextlib import suppress
from unittest import SkipTest

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from service.routes import examples
from tests.service.samples import store
from tests.service.servers import in_thread

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 3))
EXISTING = {"reference": examples.NAME, "model": examples.NAME, "version": "1", "id": examples.CONTEXT_ID, "name": "x"}


@pytest.fixture(scope="module")
def own(engine, tmp_path_factory):
    with in_thread(engine, tmp_path_factory.mktemp("openapi")) as client:
        yield client


@pytest.fixture(scope="module")
def schema(own):
    return schemathesis.openapi.from_dict(own.get("/openapi.json").json())


def set_the_scene(http):
    assert store(http, examples.GRAPH, examples.NAME) == examples.GRAPH_ID
    store(http, examples.GRAPH, "stable")
    http.post("/v1/contexts", headers={"X-Fusewire-Context": examples.CONTEXT_ID})
    http.put(f"/v1/contexts/{examples.CONTEXT_ID}/tensors/x", json=examples.TENSOR).raise_for_status()


def operations(schema):
    return [result.ok() for result in schema.get_all_operations()]


def test_every_route_has_a_summary_its_errors_and_an_example_that_runs(own, schema):
    for operation in operations(schema):
        details = operation.definition.raw
        assert details["summary"] and "403" in details["responses"]
        set_the_scene(own)
        if details["operationId"] == "create_context":
            own.delete(f"/v1/contexts/{examples.CONTEXT_ID}")
        given_in = {"path": {}, "query": {}, "header": {}}
        for parameter in details.get("parameters", ()):
            for example in parameter.get("examples", {}).values():
                given_in[parameter["in"]][parameter["name"]] = example["value"]
        body = details["requestBody"]["content"]["application/json"]["example"] if "requestBody" in details else None
        url = operation.path.format(**given_in["path"])
        reply = own.request(operation.method, url, params=given_in["query"], headers=given_in["header"], json=body)
        assert reply.is_success, (url, reply.text)
        operation.validate_response(reply)


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode), ids=lambda mode: mode.value)
def test_generated_requests(own, schema, mode):
    """FUZZ_EXAMPLES sets how many each route gets."""
    for operation in operations(schema):
        set_the_scene(own)

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode), st.booleans())
        def check(case, existing):
            if existing and case.path_parameters:
                case.path_parameters = {name: EXISTING[name] for name in case.path_parameters}
            case.call_and_validate(base_url=str(own.base_url), checks=CHECKS)

        with suppress(Unsatisfiable, SkipTest):  # a route that takes nothing has no wrong request
            check()
