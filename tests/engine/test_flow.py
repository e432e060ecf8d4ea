from datetime import date

import pytest

from jobs import Job, JobError, Pipeline, Skip, chunked, decider, parallel, tasklet
from jobs.testing import run_job
from tests.support.defining import Fuse, RowWriter, numbers, trace, traces

pytestmark = pytest.mark.django_db(transaction=True)


def step(name, *, fuse=None, code=None, **options):
    def method(job):
        trace(name)
        if fuse:
            fuse()
        if code:
            job.exit_code = code

    method.__name__ = name
    return tasklet(**options)(method)


@pytest.mark.parametrize(
    ("code", "taken"), [("BAD_FILE", "exact"), ("BAD_FILM", "one"), ("BAD", "prefix"), ("[x]", "other")]
)
def test_the_most_specific_transition_is_taken(code, taken):
    class Route(Job, name="route"):
        check, exact, one, prefix, other = step("check", code=code), *map(step, ["exact", "one", "prefix", "other"])
        flow = [
            check.on("*").to(other),
            check.on("BAD*").to(prefix),
            check.on("BAD_FIL?").to(one),
            check.on("BAD_FILE").to(exact),
        ]

    assert (run_job(Route).status, traces()) == ("COMPLETED", ["check", taken])


def test_an_exit_code_that_nothing_matches_fails_the_job_and_is_named():
    class Route(Job, name="route"):
        check, load = step("check", code="EMPTY"), step("load")

    run = run_job(Route)

    assert (run.status, traces()) == ("FAILED", ["check"])
    assert 'check ended with the exit code "EMPTY", which no transition matches' in run.error


@pytest.mark.parametrize(("ending", "status"), [("end", "COMPLETED"), ("fail", "FAILED")])
def test_a_transition_may_end_the_job(ending, status):
    class Route(Job, name="route"):
        check, load = step("check", code="EMPTY"), step("load")
        flow = [check, getattr(check.on("EMPTY"), ending)(), load]

    assert (run_job(Route).status, traces()) == (status, ["check"])


@pytest.mark.parametrize("outcome", [{"code": "HOLD"}, {"fuse": Fuse()}])
def test_a_transition_may_stop_the_job_and_name_the_step_to_restart_at(outcome):
    class Route(Job, name="route"):
        check, load, mend, report = step("check", **outcome), *map(step, ["load", "mend", "report"])
        flow = [
            check,
            load,
            report,
            check.on("COMPLETED").to(load),
            check.on("*").stop(restart_at=mend),
            mend.on("*").to(report),
        ]

    run = run_job(Route)
    assert (run.status, traces()) == ("STOPPED", ["check"])
    assert "A restart goes on at mend" in run.execution.note

    assert (run.restart().status, traces()) == ("COMPLETED", ["check", "mend", "report"])


def test_a_job_that_failed_after_a_handler_restarts_at_the_step_that_first_failed():
    fuse, told = Fuse(), []

    class Route(Job, name="route"):
        fetch, load, report = step("fetch"), step("load", fuse=fuse), step("report")

        @tasklet()
        def alert(self):
            told.append(self.result(self.load).error)

        flow = [fetch, load.on("FAILED").to(alert), report]

    run = run_job(Route)
    assert (run.status, traces(), told) == ("FAILED", ["fetch", "load"], ["RuntimeError: blown."])

    fuse.mend()

    assert (run.restart().status, traces()) == ("COMPLETED", ["fetch", "load", "load", "report"])


def test_a_handler_completes_the_job_only_if_the_flow_says_so():
    class Route(Job, name="route"):
        load, fall_back = step("load", fuse=Fuse()), step("fall_back")
        flow = [load.on("FAILED").to(fall_back), fall_back.on("COMPLETED").end()]

    assert run_job(Route).status == "COMPLETED"


def test_a_deciders_answer_is_stored_and_reused_on_restart():
    answers, fuse = iter(["BIG", "SMALL"]), Fuse(1)

    class Route(Job, name="route"):
        @decider()
        def size(self):
            return next(answers)

        big, small = step("big", fuse=fuse), step("small")
        flow = [size.on("BIG").to(big), size.on("SMALL").to(small)]

    assert (run_job(Route).restart().status, traces()) == ("COMPLETED", ["big", "big"])


def test_a_decider_has_to_answer():
    class Route(Job, name="route"):
        @decider()
        def size(self):
            pass

    assert "The decider size returned None" in run_job(Route).error


def test_parallel_branches_all_run_to_their_end_and_a_restart_reruns_only_the_unfinished():
    fuse = Fuse(1)

    class Split(Job, name="split"):
        first, a, b1, b2, c, d, last = step("first"), step("a", fuse=fuse), *map(step, ["b1", "b2", "c", "d", "last"])
        flow = [first, parallel(a, [b1, b2, parallel(c, d)]), last]

    run = run_job(Split)
    assert (run.status, traces()) == ("FAILED", ["first", "a", "b1", "b2", "c", "d"])

    assert (run.restart().status, traces()[6:]) == ("COMPLETED", ["a", "last"])


def test_a_parallel_group_has_transitions_of_its_own():
    class Split(Job, name="split"):
        a, b, alert, last = step("a", fuse=Fuse()), step("b"), step("alert"), step("last")
        flow = [parallel(a, b).on("FAILED").to(alert), last]

    assert (run_job(Split).status, traces()) == ("FAILED", ["a", "b", "alert"])


def test_the_context_passes_values_on_and_is_saved_with_the_chunk():
    class Sum(Job, name="sum"):
        @tasklet()
        def begin(self):
            self.context["seen"] = ["begin"]

        @chunked(size=2)
        def load(self):
            def add(number):
                self.context["total"] = self.context.get("total", 0) + number
                self.context["seen"].append(number)
                return number

            return Pipeline(reader=range(1, 6), processor=add, writer=RowWriter())

        @tasklet()
        def tell(self):
            trace(f"{self.context['total']} {self.context['seen']}")

    run = run_job(Sum, crash_after=1)
    assert run.context == {"seen": ["begin", 1, 2], "total": 3}

    run.restart()

    assert traces() == ["15 ['begin', 1, 2, 3, 4, 5]"]


@pytest.mark.parametrize("value", [date(2026, 1, 1), (1, 2), {1: "a"}, float("nan"), ["\0"], {"deep": [{"a"}]}])
def test_a_value_that_is_not_json_fails_where_it_is_set(value):
    class Bad(Job, name="bad"):
        @tasklet()
        def work(self):
            self.context["value"] = value
            trace("went on")

    run = run_job(Bad)

    assert (run.status, traces()) == ("FAILED", [])
    assert "context['value']" in run.error
    assert 'self.context["value"] = value' in run.execution.failures.get().traceback


class Listening(Job):
    def before_job(self):
        trace("before job")

    def after_job(self, status):
        trace(f"after job {status}")

    def before_step(self, step):
        trace(f"before {step}")

    def after_step(self, result):
        trace(f"after {result.name} {result.status} {result.written}")

    def before_chunk(self, step):
        trace("before chunk")

    def after_chunk(self, step, counts):
        trace(f"after chunk {counts.written}")

    def on_skip(self, step, record):
        trace(f"skip {record.line}")


def test_listeners_are_called_in_order_and_their_writes_commit_with_the_chunk():
    class Load(Listening, name="load"):
        @chunked(size=2, skip=Skip(limit=5))
        def load(self):
            return Pipeline(reader=[1, -2, -3, 4], writer=RowWriter())

    run = run_job(Load, crash_after=1)
    assert traces() == ["before job", "before load", "before chunk", "skip 2", "after chunk 1"]

    run = run.restart()

    assert traces()[5:] == [
        *("before job", "before load", "before chunk", "skip 3", "after chunk 1"),
        *("after load COMPLETED 2", "after job COMPLETED"),
    ]
    assert list(run.steps) == ["load"]


def test_listeners_hear_of_a_failure_and_of_a_stop():
    class Load(Listening, name="load"):
        @chunked(size=1)
        def load(self):
            return Pipeline(reader=[1, 2, -3], writer=RowWriter())

    run = run_job(Load, stop_after=1)
    assert (run.status, traces()[-1]) == ("STOPPED", "after job STOPPED")

    assert (run.restart().status, traces()[-2:]) == ("FAILED", ["after load FAILED 2", "after job FAILED"])


def test_a_step_listener_may_set_the_exit_code():
    class Load(Job, name="load"):
        @chunked(skip=Skip(limit=5))
        def load(self):
            return Pipeline(reader=[1, -2], writer=RowWriter())

        review = step("review")
        flow = [load.on("WITH_SKIPS").to(review)]

        def after_step(self, result):
            if result.skipped:
                self.exit_code = "WITH_SKIPS"

    assert (run_job(Load).status, traces()) == ("COMPLETED", ["review"])


@pytest.mark.parametrize(
    "hook", ["before_job", "after_job", "before_step", "after_step", "before_chunk", "after_chunk"]
)
def test_a_listener_that_raises_fails_the_job_and_a_restart_repeats_no_record(hook):
    fuse = Fuse(1, JobError)

    class Load(Job, name="load"):
        @chunked()
        def load(self):
            return Pipeline(reader=[1, 2], writer=RowWriter())

    setattr(Load, hook, lambda *_, **__: fuse())
    run = run_job(Load)
    assert (run.status, run.error, run.execution.failures.get().phase) == ("FAILED", "blown.", "listener")

    assert (run.restart().status, numbers()) == ("COMPLETED", [1, 2])


def test_a_restart_calls_a_job_listener_that_failed_although_no_step_is_left():
    fuse = Fuse(1)

    class Load(Job, name="load"):
        load = step("load")

        def after_job(self, status):
            fuse()

    assert (run_job(Load).restart().status, fuse.passes) == ("COMPLETED", 2)


@pytest.mark.parametrize(("repeatable", "report"), [(True, (b"3", False)), (False, (b"1", True))])
def test_a_step_that_ran_on_a_failed_steps_partial_records_is_repeated_or_out_of_date(repeatable, report):
    fuse = Fuse(1)

    class Load(Job, name="load"):
        @chunked(size=1)
        def load(self):
            return Pipeline(reader=[1, 2, 3], processor=lambda n: (n == 2 and fuse()) or n, writer=RowWriter())

        @tasklet(repeatable=repeatable)
        def count(self):
            self.output("count.txt").write(str(len(numbers())))

        flow = [load.on("*").to(count)]

    run = run_job(Load).restart()

    assert (run.output("count.txt"), run.execution.instance.outputs.get().out_of_date) == report
