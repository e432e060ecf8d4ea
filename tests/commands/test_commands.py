"""In a test, a command runs in the test's own process. tests/commands has it in a subprocess."""

import argparse
import datetime
import itertools
import logging
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from django.core.management.base import BaseCommand, CommandError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobs import Schedule, command_job
from jobs.commands import wrapping as commands
from jobs.definition import registry
from jobs.definition.errors import DefinitionError
from jobs.definition.job import declared
from jobs.operations.refusals import BadParameters
from jobs.testing import run_job

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _forget_the_jobs():
    before = list(declared)
    yield
    declared[:] = before


@pytest.fixture
def wrap(monkeypatch):
    """Make the job `chore` of a command with these arguments. Return the list of the options of its calls."""

    def make(arguments=lambda add: None, handle=lambda command, **_: None, **keywords):
        calls = []

        class Command(BaseCommand):
            help = "Do the chore."

            def add_arguments(self, parser):
                arguments(parser.add_argument)

            def handle(self, *args, **options):
                calls.append({"args": args, **options})
                return handle(self, **options)

        monkeypatch.setattr(commands, "get_commands", lambda: {"chore": "app"})
        monkeypatch.setattr(commands, "load_command_class", lambda *_: Command())
        command_job("chore", **keywords)
        return calls

    return make


def every_kind(add):
    add("region", choices=["north", "south"], help="Where.")
    add("codes", nargs="*", type=int)
    add("-l", "--limit", type=int, default=100, help="At most this many (%(default)s).")
    add("--rate", type=Decimal)
    add("--day", type=datetime.date.fromisoformat)
    add("--month", type=lambda text: datetime.datetime.strptime(text, "%m.%Y"), default="01.2026")
    add("--dry-run", action="store_true")
    add("--no-mail", action="store_false", dest="mail")
    add("--cache", action=argparse.BooleanOptionalAction, default=True)
    add("--tag", action="append")
    add("--between", nargs=2, type=float)
    add("--loud", action="count", default=0)
    add("--output", default="\t")
    add("--noinput", action="store_false", dest="interactive")


def test_the_form_comes_from_the_commands_own_arguments(wrap):
    wrap(every_kind)

    job = registry.find("chore")

    assert job.description == "Do the chore."
    assert {name: each.expects for name, each in job.parameters.items()} == {
        "region": "north | south",
        "codes": "list of whole number",
        "limit": "whole number",
        "rate": "decimal number",
        "day": "date",
        "month": "text",
        "dry_run": "yes/no",
        "no_mail": "yes/no",
        "cache": "yes/no",
        "tag": "list of text",
        "between": "list of decimal number",
        "loud": "whole number",
        "output": "text",
    }
    assert [name for name, each in job.parameters.items() if each.required] == ["region"]
    assert (job.parameters["limit"].default_value(), job.parameters["limit"].help) == (100, "At most this many (100).")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"region": "north"}, "north"),
        (
            {"region": "SOUTH", "codes": "1, -2", "limit": "5", "rate": "1.10", "day": "2026/01/31", "loud": 2},
            "south 1 -2 --limit 5 --rate 1.10 --day 2026-01-31 --loud --loud",
        ),
        (
            {"region": "north", "month": "02.2025", "dry_run": "yes", "no_mail": "yes", "cache": "no", "output": "x"},
            "north --month 02.2025 --dry-run --no-mail --no-cache --output x",
        ),
        ({"region": "north", "tag": "a, b", "between": [1, 2.5]}, "north --tag a --tag b --between 1 2.5"),
    ],
)
def test_the_command_gets_what_it_would_from_the_command_line(wrap, values, words):
    calls = wrap(every_kind)
    parser = argparse.ArgumentParser()
    every_kind(parser.add_argument)
    expected = vars(parser.parse_args([*words.split(), "--noinput"]))

    assert run_job("chore", values).error == ""

    assert {name: calls[0][name] for name in expected} == expected


def test_values_stay_values(wrap):
    def arguments(add):
        add("args", metavar="labels", nargs="+")
        add("--one")
        add("--some", nargs="+")
        add("--wipe", action="store_true")

    calls = wrap(arguments)
    texts = st.sampled_from(["--wipe", "--", "-", "-h", "--settings=x", "--one=1", "@file", "a b", "-1", "$(id)"])

    @given(st.lists(texts, min_size=1, max_size=3), texts, st.lists(texts, min_size=1, max_size=3))
    @settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    def check(labels, one, some):
        assert run_job("chore", {"labels": labels, "one": one, "some": some}).error == ""
        got = calls[-1]
        assert (got["args"], got["one"], got["some"]) == (tuple(labels), one, some)
        assert (got["wipe"], got["settings"]) == (False, None)

    check()


def test_a_value_never_slides_into_an_earlier_positional(wrap):
    calls = wrap(lambda add: (add("first", nargs="?"), add("second", nargs="?")))

    assert "second would be taken for first" in run_job("chore", {"second": "x"}).error
    assert calls == []


def test_what_the_parser_would_refuse_is_refused_at_launch(wrap):
    wrap(every_kind)

    with pytest.raises(BadParameters) as refusal:
        run_job("chore", {"region": "west", "month": "soon", "between": "1", "loud": 10**9})

    assert refusal.value.errors.keys() == {"region", "month", "between", "loud"}


def test_a_default_is_worked_out_at_each_launch_and_each_launch_is_a_new_instance(wrap):
    days = itertools.count()
    calls = wrap(lambda add: add("--day", type=int, default=next(days)))

    first, second = run_job("chore"), run_job("chore")

    assert calls[0]["day"] < calls[1]["day"] == second.execution.parameters["day"]
    assert first.execution.instance_id != second.execution.instance_id


def test_its_output_goes_to_the_log_without_its_secrets(wrap):
    def handle(command, password, **_):
        command.stdout.write(command.style.SUCCESS("one\ntwo"))
        print("10%\r100%")  # noqa: T201
        command.stderr.write(f"using {password}")
        sys.stdout.buffer.write("unended é".encode())

    wrap(lambda add: add("--password"), handle)

    run = run_job("chore", {"password": "hunter22"})

    lines = list(run.execution.log_lines.order_by("id").values_list("level", "message"))
    assert [message for _, message in lines if "using" not in message] == ["one", "two", "100%", "unended é"]
    assert lines[3][0] == logging.WARNING
    assert "hunter22" not in f"{lines}{run.execution.parameters}"


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (SystemExit(0), "COMPLETED", ""),
        (SystemExit(), "COMPLETED", ""),
        (SystemExit(3), "FAILED", "chore exited with code 3."),
        (SystemExit("No feed"), "FAILED", "chore exited with code 1: No feed."),
        (CommandError("No feed", returncode=4), "FAILED", "chore exited with code 4: No feed."),
        (KeyError("bug"), "FAILED", "KeyError: 'bug'."),
    ],
)
def test_its_exit_code_is_the_status(wrap, error, status, message):
    def handle(*_, **__):
        raise error

    wrap(handle=handle)

    run = run_job("chore")

    assert (run.status, run.error[: len(message) or None]) == (status, message)


def test_a_file_argument_takes_an_upload_and_fixed_ones_are_not_asked_for(wrap, csv_file):
    def arguments(add):
        add("target", type=Path)
        add("path", type=Path)
        add("--also", type=argparse.FileType())

    def handle(command, path, also, target, verbosity, **_):
        with also:
            return f"{path.name} {len(path.read_text())} {len(also.read())} {target} {verbosity}"

    wrap(arguments, handle, files=["path"], fixed={"target": "there", "verbosity": 2})

    run = run_job("chore", {"path": csv_file([1], "a.csv"), "also": csv_file([1, 2], "b.csv")})

    assert run.log == ["a.csv 16 20 there 2"]
    assert list(registry.find("chore").parameters) == ["path", "also"]


@pytest.mark.parametrize(
    ("keywords", "cure"),
    [
        ({"nargs": argparse.REMAINDER}, "call_command"),
        ({"nargs": 2, "action": "append"}, "fixed="),
        ({"type": argparse.FileType("w")}, "fixed="),
        ({"type": Path}, "files="),
    ],
)
def test_what_cannot_be_put_in_a_form_is_named_with_its_cure(wrap, keywords, cure):
    wrap(lambda add: add("--odd", **keywords))

    with pytest.raises(DefinitionError, match=f"The job chore .*--odd cannot be put in a form.*{cure}"):
        registry.find("chore")


def test_a_command_is_not_looked_for_until_its_job_is_needed():
    command_job("no_such_command")

    with pytest.raises(DefinitionError, match='No installed app has a command named "no_such_command"'):
        registry.find("no_such_command")


def test_one_of_djangos_own_commands_runs(django_user_model):
    django_user_model.objects.create_user("someone")
    command_job("dumpdata", name="dump", fixed={"output": None})

    run = run_job("dump", {"app_label_ModelName": "auth.user", "indent": 1})

    assert '  "username": "someone",' in run.log


def logged(run):
    return list(run.execution.log_lines.order_by("id").values_list("level", "message"))


def test_a_child_that_is_given_the_streams_prints_to_the_log_without_secrets(wrap):
    def handle(command, password, **_):
        streams = {"stdout": command.stdout, "stderr": sys.stderr}
        command.stdout.write("before")
        subprocess.run(["/bin/sh", "-c", 'echo during; printf "no $0" >&2', password], check=True, **streams)
        command.stdout.write(f"after {subprocess.check_output(['/bin/echo', 'captured'], text=True)}")

    wrap(lambda add: add("--password"), handle)

    assert logged(run_job("chore", {"password": "hunter22"})) == [
        (logging.INFO, "before"),
        (logging.INFO, "during"),
        (logging.INFO, "after captured"),
        (logging.WARNING, "no ••••••"),
    ]


def test_a_command_may_send_its_logging_to_its_own_output(wrap):
    def handle(command, **_):
        logging.getLogger().addHandler(handler := logging.StreamHandler(command.stdout))
        try:
            command.stdout.write("once")
        finally:
            logging.getLogger().removeHandler(handler)

    wrap(handle=handle)

    assert logged(run_job("chore")) == [(logging.INFO, "once")]


def test_info_lines_are_kept_in_a_project_that_logs_only_warnings(wrap, caplog):
    caplog.set_level(logging.WARNING)
    wrap(handle=lambda *_, **__: logging.getLogger("shop").info("3 carts expired"))

    assert logged(run_job("chore")) == [(logging.INFO, "3 carts expired")]
    assert logging.getLogger().level == logging.WARNING


def test_a_command_takes_its_cron_line_along(wrap):
    nightly = Schedule("30 2 * * *", values={"region": "north", "day": "{yesterday}"})
    wrap(every_kind, schedules=[nightly], overdue_after=datetime.timedelta(minutes=5))

    job = registry.find("chore").job_class

    assert (job.schedules, job.overdue_after) == ([nightly], datetime.timedelta(minutes=5))


def test_a_commands_schedule_is_checked_against_its_arguments(wrap):
    wrap(every_kind, schedules=[Schedule("30 2 * * *")])

    with pytest.raises(DefinitionError, match="region is required"):
        registry.find("chore")


def test_a_secret_that_the_command_has_by_default_is_blanked_out_too(wrap):
    def handle(command, api_key, **_):
        command.stdout.write(f"using {api_key}")
        raise CommandError(f"{api_key} was refused")

    wrap(lambda add: add("--api-key", default="hunter22"), handle)

    run = run_job("chore")

    assert "•••••• was refused" in run.error
    assert "hunter22" not in f"{logged(run)}{run.execution.parameters}{run.execution.failures.get().traceback}"
