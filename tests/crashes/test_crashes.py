import json
import signal

import pytest
import redis

from tests.crashes.ordeal import FAULTS, Ordeal
from tests.support.processes import wait_for

SITE = {"apps": ["tests.crashes.app"], "BATCHADMIN_LEASE_SECONDS": 3}


@pytest.mark.parametrize("broker", ["built-in", pytest.param("redis", marks=pytest.mark.long)])
def test_no_record_is_lost_or_doubled_whatever_is_killed(install, request, broker):
    if broker == "redis":
        url = request.getfixturevalue("redis_url")
        ordeal = Ordeal(install(**SITE, BROKER_URL=url), lose_messages=lambda: redis.from_url(url).flushall())
    else:
        ordeal = Ordeal(install(**SITE))
    ordeal.launch(files=2)

    for fault in FAULTS:
        print(fault.__name__)  # noqa: T201 - shown beside a failure
        fault(ordeal)
        ordeal.await_progress()

    ordeal.finish()
    assert ordeal.site.sql("SELECT count(*) FROM batch_jobexecution") == [(1,)]


def test_of_twenty_simultaneous_launches_one_wins(install):
    ordeal = Ordeal(install(apps=SITE["apps"]))
    command = ordeal.prepare()

    launches = [ordeal.site.start(*command, "--detach") for _ in range(20)]

    assert sorted(launch.wait(timeout=180) for launch in launches) == [0] + [2] * 19
    assert sum("is already running" in launch.output for launch in launches) == 19
    ordeal.finish()


def test_a_killed_command_is_restarted_by_the_same_command_with_no_scheduler(install):
    ordeal = Ordeal(install(**SITE))
    ordeal.scheduler.kill()
    command = ordeal.prepare()
    process = ordeal.site.start(*command)
    ordeal.await_progress()

    process.kill()
    wait_for(lambda: ordeal.site.sql("SELECT 1 FROM batch_stepexecution WHERE lease_expires_at < now()"), "the lease")
    ordeal.site.start(*command)

    wait_for(lambda: ordeal.last_id() == 2, "the restart")
    ordeal.finish()


def test_ctrl_c_stops_a_command_at_the_end_of_its_chunk(install):
    ordeal = Ordeal(install(apps=SITE["apps"]))
    process = ordeal.site.start(*ordeal.prepare())
    ordeal.await_progress()

    process.send_signal(signal.SIGINT)

    assert (process.wait(), ordeal.status()) == (1, "STOPPED")
    ordeal.site.run("job", "restart", 1, "--detach")
    ordeal.finish()


def test_a_forced_stop_frees_the_worker_from_a_stuck_step_and_a_lost_tasklet_waits_for_an_operator(install):
    ordeal = Ordeal(install(**SITE))
    ordeal.brake.touch()
    ordeal.site.run("job", "run", "hang", "--detach")
    wait_for(ordeal.tokens, "a claim")

    ordeal.site.run("job", "stop", 1, "--force")
    assert ordeal.status() == "STOPPED"
    ordeal.worker.wait_for_output("was taken from this worker")

    ordeal.site.run("job", "restart", 1, "--detach")
    wait_for(
        lambda: ordeal.site.sql("SELECT 1 FROM batch_stepexecution WHERE token IS NOT NULL AND NOT exactly_once"),
        "a claim",
    )
    ordeal.kill_pool_children()
    wait_for(lambda: ordeal.status() == "FAILED", "the failure")
    assert json.loads(ordeal.site.run("job", "show", 2, "--json").stdout)["failures"][0]["cause"] == "Worker lost"


def test_a_child_that_replaced_a_lost_one_is_left_to_finish_when_its_worker_shuts_down(install):
    ordeal = Ordeal(install(**SITE))
    lost = set(ordeal.pool_children())
    ordeal.brake.touch()
    for _ in lost:
        ordeal.site.run("job", "run", "hang", "--detach")
    wait_for(lambda: len(ordeal.tokens()) == len(lost), "both claims")
    ordeal.kill_pool_children()
    wait_for(lambda: not ordeal.tokens(), "the takeover")
    ordeal.site.run("job", "run", "hang", "--detach")
    wait_for(ordeal.tokens, "a claim")

    ordeal.worker.send_signal(signal.SIGTERM)
    wait_for(lambda: ordeal.site.sql("SELECT 1 FROM batch_stepexecution WHERE request = 'drain'"), "the shutdown")
    wait_for(lambda: len(ordeal.pool_children()) == 1, "the idle child to exit")
    ordeal.brake.unlink()

    assert (ordeal.worker.wait(timeout=60), ordeal.status()) == (0, "COMPLETED")
