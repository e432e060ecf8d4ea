import signal

import pytest

from tests.support.probe import APP, numbers
from tests.support.processes import is_alive, wait_for

pytestmark = pytest.mark.long


@pytest.fixture(params=["built-in", "redis"])
def site(request, install):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else ""
    return install(apps=[APP], BROKER_URL=url, BATCHADMIN_LEASE_SECONDS=3)


def touch(site):
    site.run("job", "run", "touch", "--queue", timeout=60)


def test_a_worker_takes_work_and_stops_whichever_of_its_idle_processes_is_killed(site):
    worker = site.start("worker", "--concurrency=2")

    for process in worker.descendants():
        process.kill()
        wait_for(lambda process=process: not is_alive(process))
        touch(site)

    worker.press_ctrl_c()
    assert worker.wait(60) == 0


def test_a_worker_that_takes_nothing_is_stuck_and_replaces_its_free_slot_but_not_its_busy_one(site):
    worker = site.start("worker", "--concurrency=2")
    site.run("job", "run", "count", "--queue", "--detach")
    wait_for((site.cwd / "waiting").exists)
    [busy] = [each for each in worker.pool_children() if str(each.pid) == (site.cwd / "pid").read_text()]
    [free] = set(worker.pool_children()) - {busy}
    free.suspend()

    site.run("job", "run", "touch", "--queue", "--detach")

    worker.wait_for_output("is stuck: steps wait, and it takes none")
    wait_for(lambda: len(numbers(site)) == 11, "the waiting step")
    wait_for(lambda: not is_alive(free), "the slot to go")
    wait_for(lambda: site.sql("SELECT stalled_since FROM batch_process") == [(None,)], "the worker to be well")
    assert site.sql("SELECT status, request FROM batch_stepexecution WHERE name = 'count'") == [("RUNNING", "")]
    assert is_alive(busy)


def test_a_slot_that_goes_on_with_a_step_that_it_has_lost_is_replaced_under_up(install):
    site = install(apps=[APP], BATCHADMIN_LEASE_SECONDS=3)
    site.up("--concurrency=1")
    site.run("job", "run", "deaf", "--detach")
    wait_for((site.cwd / "waiting").exists)

    site.run("job", "stop", 1, "--force")

    touch(site)


def test_one_ctrl_c_ends_a_worker_whose_slots_hang_but_hold_no_step(install):
    site = install(apps=[APP])
    worker = site.start("worker", "--concurrency=2")
    site.run("job", "run", "deaf", "--detach")
    wait_for((site.cwd / "waiting").exists)
    site.run("job", "stop", 1, "--force")
    slots = worker.pool_children()
    for slot in slots:
        slot.send_signal(signal.SIGSTOP)

    worker.press_ctrl_c()

    assert worker.wait(60) == 0
    assert not any(map(is_alive, slots))


def test_a_second_ctrl_c_ends_a_worker_in_mid_step(install):
    site = install(apps=[APP])
    worker = site.start("worker", "--concurrency=1")
    site.run("job", "run", "deaf", "--detach")
    wait_for((site.cwd / "waiting").exists)
    [slot] = worker.pool_children()

    worker.press_ctrl_c()
    worker.wait_for_output("Stopping")
    worker.press_ctrl_c()

    worker.wait(60)
    wait_for(lambda: not is_alive(slot))


def test_keyboard_interrupt_from_a_processor_fails_its_step_and_spares_the_slot(install):
    site = install(apps=[APP])
    worker = site.start("worker", "--concurrency=1")
    [slot] = worker.pool_children()

    site.run("job", "run", "interrupt", "--queue", expect=1, timeout=60)

    assert site.sql("SELECT error_class, line FROM batch_failure") == [("KeyboardInterrupt", 7)]
    assert is_alive(slot)
