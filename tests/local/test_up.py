import re
import signal
import socket
from urllib.request import urlopen

import psutil

from tests.support.probe import APP, numbers
from tests.support.processes import is_alive, wait_for


def is_healthy(console):
    with urlopen(f"{console.url}/healthz", timeout=90) as response:
        return response.read() == b"ok\n"


def child(console, command):
    return next(
        process for process in console.process.descendants(f" {command}") if process.ppid() == console.process.pid
    )


def start_counting(site):
    site.run("job", "run", "count", "--queue", "--detach")
    wait_for((site.cwd / "waiting").exists)


def test_first_up_prints_a_working_password_runs_jobs_and_ctrl_c_stops_everything(install):
    site = install(fresh=True, apps=[APP])
    console = site.up()
    assert is_healthy(console)
    check = f"print(User.objects.get(username='admin', is_superuser=True).check_password('{console.password}'))"
    assert site.run("shell", "-v0", "-c", check).stdout == "True\n"
    site.run("job", "run", "touch_elsewhere", "--queue")
    processes = console.process.descendants()

    console.process.press_ctrl_c()

    assert console.process.wait(90) == 0
    assert not any(map(is_alive, processes))
    assert not site.postgres.cluster.is_running()
    assert not re.search("Traceback|WARNING|ERROR|Warning", console.process.output)


def test_ctrl_c_lets_the_chunk_end_and_the_next_up_goes_on_from_there(install):
    site = install(apps=[APP])
    first = site.up()
    start_counting(site)

    first.process.press_ctrl_c()
    wait_for(lambda: site.sql("SELECT id FROM batch_stepexecution WHERE request <> ''"), "the request to drain")
    (site.cwd / "go").touch()

    assert first.process.wait(90) == 0
    assert 20 <= len(numbers(site)) < 100
    second = site.up()
    assert second.password is None
    assert "changepassword admin" in second.process.output
    wait_for(lambda: site.sql("SELECT status FROM batch_jobexecution") == [("COMPLETED",)])
    assert numbers(site) == list(range(100))


def test_a_second_ctrl_c_does_not_wait_for_the_chunk(install):
    site = install(apps=[APP])
    up = site.up().process
    start_counting(site)
    processes = up.descendants()

    up.press_ctrl_c()
    up.wait_for_output("Stopping")
    wait_for(lambda: len(up.pool_children()) == 1, "the idle slot to exit")
    up.pool_children()[0].suspend()  # So it cannot end itself.
    up.press_ctrl_c()

    assert up.wait(90) == 0
    wait_for(lambda: not any(map(is_alive, processes)))
    assert numbers(site) == list(range(10))


def test_children_that_die_are_replaced(install):
    site = install(apps=[APP])
    console = site.up()
    originals = console.process.descendants()

    for command in ("serve", "worker", "scheduler"):
        child(console, command).kill()

    wait_for(lambda: not any(map(is_alive, originals)), "their own children to go too")
    assert is_healthy(console)
    site.run("job", "run", "touch", "--queue")
    assert is_alive(child(console, "scheduler"))
    assert "`worker` was killed by signal 9" in console.process.output


def test_nothing_outlives_a_killed_supervisor(install):
    site = install()
    up = site.up().process
    processes = psutil.Process(up.pid).children(recursive=True)
    assert "postgres" in {process.name() for process in processes}
    up.descendants()

    up.send_signal(signal.SIGKILL)

    wait_for(lambda: not any(map(is_alive, processes)))


def test_a_second_up_points_to_the_first(install):
    site = install()
    console = site.up()

    message = site.run("up", "--port=0", expect=1).stderr

    assert "already running" in message
    assert console.url in message
    assert is_healthy(console)


def test_a_taken_port_is_refused_before_anything_starts(install):
    site = install(fresh=True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = site.run("up", f"--port={port}", expect=1).stderr

    assert message == f"CommandError: Port {port} is already in use. Choose another with --port.\n"
    assert not site.postgres.cluster.folder.exists()


def test_a_child_that_cannot_start_fails_up_and_costs_no_password(install):
    site = install(FORWARDED_ALLOW_IPS="the-proxy")

    done = site.run("up", "--port=0", expect=1)

    assert "the-proxy" in done.stderr
    assert "`serve` exited with code 1 while starting" in done.stderr
    assert site.sql("SELECT id FROM auth_user") == []
