"""Drives the API from its own OpenAPI document. For a long run, set API_FUZZ_EXAMPLES, and API_FUZZ_SEED."""

import os
from collections import Counter

import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

EXAMPLES = int(os.environ.get("API_FUZZ_EXAMPLES", "4"))
SEED = int(os.environ.get("API_FUZZ_SEED", "1"))


@pytest.fixture
def _one_connection():
    """As Django's own test client does, so that each request can be rolled back."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


@pytest.mark.usefixtures("_one_connection")
@pytest.mark.parametrize("mode", list(GenerationMode))
def test_no_request_meets_a_server_error_and_every_answer_is_as_documented(api, history, mode):
    headers = {"Authorization": f"Bearer {api.token}"}
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", WSGIHandler(), headers=headers)
    statuses = Counter()
    # Made-up ids find nothing, so most requests get real ones.
    real = st.sampled_from([{**history.path, "execution": each.pk} for each in (history.done, history.failed)] + [{}])

    for found in schema.get_all_operations():
        operation = found.ok()
        if mode.is_negative and not (operation.query or operation.body):
            continue

        @seed(SEED)
        @settings(
            max_examples=EXAMPLES,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode), real)
        def check(case, ids):
            case.path_parameters = {name: ids.get(name, made) for name, made in (case.path_parameters or {}).items()}
            with transaction.atomic():
                response = case.call(headers=headers)
                transaction.set_rollback(True)
            statuses[response.status_code] += 1
            checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
            case.validate_response(response, checks=checks)

        check()

    print(statuses)  # noqa: T201
    assert statuses[422 if mode.is_negative else 200] > 10 * EXAMPLES
