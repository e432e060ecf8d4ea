import pytest

from tests.support.probe import APP, numbers
from tests.support.processes import free_port, wait_for
from tests.support.servers import redis_on

pytestmark = pytest.mark.long


def touch(site, job="touch"):
    """With no scheduler running, this ends only if its own message reaches a worker."""
    site.run("job", "run", job, "--queue", timeout=60)


def test_a_worker_outlives_a_restart_of_postgresql_and_the_loss_of_its_queue(install):
    site = install(apps=[APP])
    worker = site.start("worker", "--concurrency=1")
    touch(site)

    site.restart_postgres()
    touch(site)
    site.sql("DROP SCHEMA pgmq CASCADE", database="postgres")
    touch(site)

    assert numbers(site) == [worker.pool_children()[0].pid] * 3


def test_a_worker_outlives_a_redis_that_comes_back_empty(install):
    port = free_port()
    site = install(apps=[APP], BROKER_URL=f"redis://127.0.0.1:{port}/0")
    with redis_on(port):
        worker = site.start("worker", "--concurrency=1")
        touch(site)
    with redis_on(port):
        touch(site)

    assert numbers(site) == [worker.pool_children()[0].pid] * 2


def test_a_launch_with_the_broker_down_returns_and_stays_queued(install):
    site = install(apps=[APP], BROKER_URL=f"redis://127.0.0.1:{free_port()}/0")

    done = site.run("job", "run", "touch", "--queue", "--detach")

    assert "broker" in done.stderr
    assert site.sql("SELECT status FROM batch_stepexecution") == [("QUEUED",)]


def test_a_worker_serves_only_its_queues(install):
    site = install(apps=[APP])
    heavy = site.start("worker", "--concurrency=1", "--queues=heavy")

    site.run("job", "run", "touch", "--queue", "--detach")
    touch(site, "touch_elsewhere")

    assert numbers(site) == [heavy.pool_children()[0].pid]


def test_a_busy_worker_leaves_messages_for_an_idle_one(install):
    site = install(apps=[APP])
    site.start("worker", "--concurrency=1")
    site.run("job", "run", "count", "--queue", "--detach")
    wait_for((site.cwd / "waiting").exists)

    site.run("job", "run", "touch", "--queue", "--detach")
    [idle] = site.start("worker", "--concurrency=1").pool_children()

    wait_for(lambda: idle.pid in numbers(site))


def test_a_worker_whose_only_child_is_killed_in_mid_step_takes_work_again(install):
    site = install(apps=[APP])
    worker = site.start("worker", "--concurrency=1")
    site.run("job", "run", "count", "--queue", "--detach")
    wait_for((site.cwd / "waiting").exists)

    worker.pool_children()[0].kill()
    touch(site)

    assert numbers(site) == [*range(10), worker.pool_children()[0].pid]


@pytest.mark.parametrize("broker", ["built-in", "redis"])
def test_ctrl_c_lets_a_pool_child_end_its_chunk(install, request, broker):
    site = install(apps=[APP], BROKER_URL=request.getfixturevalue("redis_url") if broker == "redis" else "")
    worker = site.start("worker", "--concurrency=1")
    site.run("job", "run", "count", "--queue", "--detach")
    wait_for((site.cwd / "waiting").exists)

    worker.press_ctrl_c()
    wait_for(lambda: site.sql("SELECT id FROM batch_stepexecution WHERE request <> ''"), "the request to drain")
    (site.cwd / "go").touch()

    assert worker.wait(90) == 0
    assert 20 <= len(numbers(site)) < 100
    assert site.sql("SELECT status FROM batch_stepexecution") == [("QUEUED",)]


@pytest.mark.parametrize("command", ["worker", "serve --port=0"])
def test_an_unknown_kind_of_broker_is_refused(install, command):
    site = install(fresh=True, BROKER_URL="reddis://127.0.0.1")

    [message] = site.run(*command.split(), expect=1).stderr.splitlines()

    assert "BROKER_URL" in message
    assert "reddis" in message


def test_a_worker_keeps_its_connection_from_step_to_step(install):
    site = install(apps=[APP])
    site.start("worker", "--concurrency=1")

    touch(site, "name_session")
    touch(site, "name_session")

    first, second = numbers(site)
    assert first == second
