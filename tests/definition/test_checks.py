import asyncio
from typing import ClassVar

import pytest
from django.core import checks
from django.db import connection

from jobs import InputFile, Job, Retry, Skip, by_file, chunked, parallel, param, tasklet
from jobs.definition import registry
from jobs.definition.graph import Graph


def step(name, decorator=None):
    def method(job):
        pass

    method.__name__ = name
    return (decorator or tasklet())(method)


def mistakes():
    return [error.msg for error in checks.run_checks(tags=["batch"]) if error.id == "batch.E001"]


def test_the_installed_jobs_have_no_mistakes():
    assert mistakes() == []


def test_a_step_named_like_a_parameter():
    class Wrong(Job, name="wrong"):
        load: str

        @tasklet()
        def load(self):
            pass

    (mistake,) = mistakes()
    assert mistake.startswith("The job wrong (")
    assert mistake.endswith("The step load is named like a parameter. Rename one of them.")


def test_a_step_defined_twice():
    class Wrong(Job, name="wrong"):
        load = step("load")
        load = step("load")  # noqa: PIE794

    assert "The step load is defined twice" in mistakes()[0]


def test_a_duplicate_job_name():
    class One(Job, name="twin"):
        load = step("load")

    class Other(Job, name="twin"):
        load = step("load")

    assert "Two jobs are named twin" in mistakes()[0]


A, B, C = step("a"), step("b"), step("c")


@pytest.mark.parametrize(
    ("body", "mistake"),
    [
        ({"a": A, "b": B, "flow": [A]}, "The step b is unreachable"),
        ({"a": A, "b": B, "flow": [A, A.on("*").end(), B]}, "The step b is unreachable"),
        ({"a": A, "b": B, "flow": [A, B, B.on("AGAIN").to(A)]}, "goes round in a circle"),
        ({"a": A, "b": B, "flow": [A, B, A]}, "lists a twice"),
        ({"a": A, "flow": [A, B]}, "names b, which is another job's step"),
        ({"a": A, "flow": [A.on("FAILED")]}, "whole transitions"),
        ({"a": A, "flow": [A.on("X").end(), A.on("X").fail()]}, 'two transitions on "X"'),
        ({"a": A, "flow": [A.on("X").to("b")]}, "which is not a step"),
        ({}, "It has no steps"),
        ({"a": tasklet}, "It has no steps"),
        ({"output": step("output")}, "output is a name that every job already has"),
        ({"a": step("a", chunked(size=0))}, "has size=0"),
        ({"a": step("a", chunked(skip=Skip(1, whole_chunk=True)))}, "Give it a size"),
        ({"a": step("a", chunked(atomic=True, partitions=list))}, "partitions commit separately"),
        ({"a": step("a", chunked(partitions=by_file("nothing")))}, "Declare that as an InputFolder"),
        ({"a": A, "__annotations__": {"x": dict}}, "which an operator cannot enter"),
        ({"a": A, "__annotations__": {"x": "Missing"}}, "type is unknown"),
        ({"a": A, "__annotations__": {"x": list[InputFile]}}, "Use InputFolder for several files"),
        ({"a": A, "groups": ["Finance"]}, "Move it to the class line"),
        ({"a": step("a", chunked(skip=100))}, "Write it like skip=Skip(limit=100)"),
        ({"a": step("a", tasklet(retry=Retry(on=[OSError])))}, "or a tuple of them"),
        ({"a": step("a", chunked(size="10"))}, "a whole number above 0"),
        ({"a": A, "after_job": asyncio.sleep}, "The listener after_job is async"),
        ({"a": A, "x": param(default=1)}, "The parameter x has no type"),
    ],
)
def test_a_mistake_in_a_definition_names_the_job_and_the_cure(body, mistake):
    type("Wrong", (Job,), {"__qualname__": "<locals>", **body}, name="wrong")

    (found,) = mistakes()
    assert found.startswith("The job wrong")
    assert mistake in found
    assert "wrong" not in [job.name for job in registry.all_jobs()]


def test_a_job_inherits_steps_and_parameters_and_constants_are_not_parameters():
    class Base(Job):
        region: str
        RATE: ClassVar[int] = 3
        a = A

    class Derived(Base, name="derived"):
        name: str = "x"
        b = B

    job = registry.find("derived")
    assert (list(job.parameters), list(job.steps)) == (["region", "name"], ["a", "b"])


def test_a_graph_survives_storage_and_knows_what_comes_after_a_step():
    class Split(Job, name="split"):
        a, b, c, d, e = A, B, C, step("d"), step("e")
        flow = [a, parallel([b, c], d), e]

    graph = registry.find("split").graph

    assert Graph.from_json(graph.to_json()) == graph
    assert {step.name: graph.depths()[step.name] for step in graph.steps} == {"a": 0, "b": 1, "d": 1, "c": 2, "e": 3}
    assert [step.name for step in graph.after("b")] == ["c", "e"]


def test_settings_that_the_engine_cannot_work_with_are_named(settings):
    settings.USE_TZ, settings.BATCHADMIN_LEASE_SECONDS = False, "30"

    assert [error.id for error in checks.run_checks(tags=["batch"])] == ["batch.E003", "batch.E004"]


def test_a_job_inherits_the_keywords_of_its_base():
    class Finance(Job, groups=["Finance"], restartable=False, time_zone="Asia/Tokyo"):
        a = A

    class Pay(Finance, name="pay"):
        pass

    job = registry.find("pay")
    assert (job.groups, job.restartable, str(job.time_zone)) == (("Finance",), False, "Asia/Tokyo")


def test_a_step_is_not_dropped_by_an_override_that_lacks_its_decorator():
    class Base(Job):
        a, b = A, B

    class Wrong(Base, name="wrong"):
        def b(self):
            pass

    assert "b overrides a step, but is not marked as one" in mistakes()[0]


def test_server_side_binding_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", True)

    (error,) = checks.run_checks(tags=["batch"])

    assert error.hint.startswith('Remove "server_side_binding"')
