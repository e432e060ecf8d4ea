"""Drives the API from its own OpenAPI document. For a long run, set API_FUZZ_EXAMPLES, and API_FUZZ_SEED."""

import os
from collections import Counter
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal

import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, transaction
from hypothesis import HealthCheck, Phase, example, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from jobs import InputFile, InputFolder, Job, param, tasklet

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


def test_no_value_of_a_parameter_meets_a_server_error(api):
    """The OpenAPI document cannot know a job's parameters, so the run above never gets as far as their values."""

    class Kinds(Job, name="kinds"):
        text: str | None
        whole: int | None
        amount: Decimal | None
        ratio: float | None
        flag: bool | None
        day: date | None
        hour: time | None
        moment: datetime | None
        sizes: list[Literal["S", "L"]] | None
        key: str | None = param(secret=True)
        source: InputFile | None
        folder: InputFolder | None

        @tasklet()
        def nothing(self):
            pass

    odd = [
        "\0",
        "\ud800",
        "1e999",
        "9" * 5000,
        "0001-01-01T00:00+14:00",
        "upload:²",
        "execution:0",
        "sample:",
        "*",
        "{",
    ]
    plain = st.sampled_from(odd) | st.text(max_size=8) | st.integers() | st.floats() | st.booleans() | st.none()
    anything = (
        plain | st.lists(plain | st.lists(plain, max_size=1), max_size=2) | st.dictionaries(st.just("name"), plain)
    )
    names = [*Kinds.__annotations__, "source.encoding", "source.delimiter", "source.sheet", "\ud800"]
    statuses = Counter()

    @seed(SEED)
    @settings(max_examples=25 * EXAMPLES, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(names), anything)
    @example("moment", "0001-01-01T00:00+14:00")
    @example("source", "\ud800")
    @example("source.sheet", "\0")
    @example("source.delimiter", "\ud800")
    def check(name, value):
        schedule = {"job": "kinds", "cron": "0 1 * * *", "values": {name: value}}
        for path, body in (("/jobs/kinds/launch?new=true", {name: value}), ("/schedules", schedule)):
            with transaction.atomic():
                statuses[api.send("POST", path, body).status_code] += 1
                transaction.set_rollback(True)

    check()

    assert {201, 422} <= statuses.keys() <= {201, 400, 404, 422}
