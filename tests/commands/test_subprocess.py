"""Management commands as jobs, outside Django's test environment, where each runs in a process of its own."""

import logging
import signal

import psutil
import pytest

from tests.support.processes import is_alive, wait_for

SECRET = "hunter22"


@pytest.fixture
def site(install):
    site = install(apps=["tests.commands.app"], PIN=SECRET)
    site.postgres.use()
    yield site
    (site.cwd / "go").touch()


def log(site):
    return site.sql("SELECT level, message FROM batch_logline ORDER BY id")


def wait_for_status(site, status):
    wait_for(lambda: site.sql("SELECT status FROM batch_jobexecution") == [(status,)], status)


def waiting_processes(site):
    """The command and its child, as the log names them while they run."""
    lines = wait_for(lambda: [text for _, text in log(site) if text.startswith("waiting")], "the command's output")
    return [psutil.Process(int(pid)) for pid in lines[0].split()[1:]]


def wait_until_gone(processes):
    wait_for(lambda: not any(map(is_alive, processes)), "the command and its child to end")


def start_waiting(site, job="chore"):
    worker = site.start("worker", "--concurrency=1")
    site.run("job", "run", job, "action=wait", "--env", "password=PIN", "--detach")
    return worker, waiting_processes(site)


def test_all_output_goes_to_the_log_in_order_and_without_secrets(site):
    (site.cwd / "note.txt").write_text("unended")

    done = site.run("job", "run", "chore", "action=talk", "file=note.txt", "--env", "password=PIN")

    lines = [(level, text[:40]) for level, text in log(site)]
    lines.remove((logging.WARNING, "no ••••••"))
    assert lines == [
        (logging.INFO, "one"),
        (logging.ERROR, "two\nlines with ••••••"),
        (logging.INFO, "100% é"),
        (logging.INFO, "child"),
        (logging.INFO, "shell"),
        (logging.INFO, "long " + "x" * 35),
        (logging.INFO, "UNENDED"),
    ]
    assert done.stderr.count("ERROR shop: two\nlines with ••••••") == 1  # by the project's own handler
    assert SECRET not in done.stdout + done.stderr


def test_a_child_may_print_more_than_a_pipe_holds(site):
    site.run("job", "run", "chore", "action=flood")

    assert [int(text.split()[0]) for _, text in log(site)] == list(range(300))


def test_a_child_may_outlive_a_command_that_has_completed(site):
    site.start("worker", "--concurrency=1")
    site.run("job", "run", "chore", "action=leave_a_child", "--queue")

    (site.cwd / "go").touch()

    wait_for((site.cwd / "survived").exists)


@pytest.mark.parametrize(
    ("action", "cause", "message", "in_traceback"),
    [
        ("refuse", "chore exited with code 4", "chore exited with code 4: •••••• was refused.", "in refuse"),
        ("crash", "KeyError in crash (chore.py)", "KeyError: '••••••'.", "in crash"),
        ("ask", "EOFError in ask (chore.py)", "EOFError", "in ask"),
        ("exit_at_once", "chore exited with code 3", "chore exited with code 3. Its log may say why.", ""),
        ("get_killed", "chore was killed by signal 9", "chore was killed by signal 9.", ""),
    ],
)
def test_a_failure_has_its_cause(site, action, cause, message, in_traceback):
    site.run("job", "run", "chore", f"action={action}", "--env", "password=PIN", expect=1)

    [failure] = site.sql("SELECT cause, message, traceback FROM batch_failure")
    assert (failure[0], failure[1][: len(message)]) == (cause, message)
    assert in_traceback in failure[2]
    assert SECRET not in f"{failure}{log(site)}"


def test_a_stop_and_a_sigterm_to_every_process_let_the_command_run_to_its_end(site):
    worker, (command, _) = start_waiting(site)
    assert SECRET not in " ".join(command.cmdline())

    site.run("job", "stop", "1")
    for process in worker.descendants():
        if process.name() != "sleep":
            process.terminate()
    worker.terminate()
    worker.wait_for_output("Stopping.")
    (site.cwd / "go").touch()

    assert worker.wait(60) == 0
    assert site.sql("SELECT status FROM batch_stepexecution") == [("COMPLETED",)]


def test_a_forced_stop_lets_the_command_clean_up_and_ends_its_child(site):
    _, processes = start_waiting(site)

    site.run("job", "stop", "1", "--force")

    wait_until_gone(processes)
    wait_for_status(site, "STOPPED")
    assert (site.cwd / "cleaned up").exists()


def test_a_forced_stop_ends_the_session_of_a_command_whose_worker_is_frozen(site):
    worker, _ = start_waiting(site)
    sessions = "SELECT FROM pg_stat_activity WHERE application_name ^@ 'batchadmin claim'"
    assert len(site.sql(sessions)) == 1
    worker.pool_children()[0].suspend()

    site.run("job", "stop", "1", "--force")

    wait_for(lambda: not site.sql(sessions), "the session to end", timeout=15)  # before its lease is over


@pytest.mark.long
def test_a_timeout_ends_the_command(site):
    _, processes = start_waiting(site, "short_chore")

    wait_until_gone(processes)

    assert site.sql("SELECT cause FROM batch_failure") == [("Timed out",)]


def test_a_forced_stop_ends_a_command_that_a_thread_runs(site):
    run = "from jobs.testing import run_job; import threading; "
    run += "threading.Thread(target=run_job, args=['chore', {'action': 'wait'}]).start(); threading.Event().wait()"
    site.start("shell", "-c", run)
    processes = waiting_processes(site)

    site.run("job", "stop", "1", "--force")

    wait_until_gone(processes)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_no_process_outlives_a_lost_worker(site, fate):
    site.env["BATCHADMIN_LEASE_SECONDS"] = "5"
    runner = site.start("job", "run", "chore", "action=wait")
    processes = waiting_processes(site)

    runner.send_signal(fate)

    wait_until_gone(processes)


USERS_TESTS = """
from django.contrib.auth.models import Group
from django.test import TestCase, TransactionTestCase, override_settings
from jobs.testing import run_job

class Check:
    @override_settings(TIME_ZONE="Asia/Tokyo")
    def test_it(self):
        Group.objects.create(name="earlier")
        self.assertEqual(run_job("chore", {"action": "add_group"}).log, ["1 Asia/Tokyo"])
        Group.objects.get(name="added")

class InTransaction(Check, TestCase): pass
class OutsideTransaction(Check, TransactionTestCase): pass
"""
OWN_TEST_RUNNER = """
from django.contrib.auth.models import Group
from django.db import connection
from jobs.testing import run_job
connection.creation.create_test_db(verbosity=0, autoclobber=True)
assert run_job("chore", {"action": "add_group"}).error == ""
Group.objects.get(name="added")
"""


@pytest.mark.parametrize("command", [["test", "users_tests"], ["shell", "-c", OWN_TEST_RUNNER]], ids=["test", "shell"])
def test_in_a_users_tests_a_command_uses_the_test_database(site, command):
    (site.cwd / "users_tests.py").write_text(USERS_TESTS)

    site.run(*command)

    assert site.sql("SELECT FROM auth_group WHERE name = 'added'") == []
