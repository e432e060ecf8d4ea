import pytest

from tests.scheduling.receiver import MockReceiver
from tests.support import probe
from tests.support.processes import wait_for


@pytest.fixture
def hook():
    with MockReceiver() as mock:
        yield mock


@pytest.fixture
def site(install, hook, tmp_path):
    return install(
        apps=[probe.APP, "tests.scheduling.app"],
        BATCHADMIN_LEASE_SECONDS=2,
        BATCHADMIN_INPUT_DIRS=tmp_path,
        BATCHADMIN_ALERT_URLS=f"json://{hook.address}/hang?rto=60 {hook.url}",
        BATCHADMIN_HEARTBEAT_URL=f"http://{hook.address}/ping",
    )


def test_two_schedulers_fire_each_time_load_each_file_and_send_each_alert_once(site, hook, tmp_path):
    site.start("worker")
    schedulers = [site.start("scheduler"), site.start("scheduler")]
    wait_for(lambda: hook.pings == 2, "both heartbeats")
    (tmp_path / "first.csv").write_text("value\n1\n2\n")
    wait_for(lambda: 2 in probe.numbers(site) and len(probe.numbers(site)) > 4, "a file and three firings")

    [(keeper,)] = site.sql("SELECT keeper FROM batch_storedschedule WHERE job_name = 'every_second'")
    next(each for each in schedulers if keeper.startswith(f"scheduler-{each.pid}@")).kill()
    site.sql("UPDATE batch_process SET seen_at = now() - interval '1 min' WHERE name = %s", [keeper])
    before = len(probe.numbers(site))
    (tmp_path / "second.csv").write_text("value\n3\n")
    (tmp_path / "third.csv").write_text("value\nprivate\n")
    wait_for(lambda: hook.messages and len(probe.numbers(site)) > before + 4, "the other scheduler to go on")
    site.sql("UPDATE batch_storedschedule SET next_at = NULL")
    wait_for(lambda: not site.sql("SELECT 1 FROM batch_jobexecution WHERE ended_at IS NULL"), "the runs to end")

    loaded, seconds = probe.numbers(site)[:3], probe.numbers(site)[3:]
    assert loaded == [1, 2, 3]
    assert seconds == list(range(seconds[0], seconds[-1] + 1))
    assert len(list(tmp_path.glob("loaded/*.csv"))) == 3
    (message,) = hook.messages
    assert message["title"].endswith("failed")
    assert "private" not in message["message"]


def test_a_lost_workers_step_is_taken_over_while_a_launch_and_a_receiver_hang(site, hook, tmp_path):
    (site.cwd / "slow").touch()
    (tmp_path / "large.csv").write_text("value\n1\n")
    scheduler, worker = site.start("scheduler"), site.start("worker")
    site.run("job", "run", "expand_states", "source=sample", expect=1)
    wait_for(lambda: hook.messages and (site.cwd / "copying").exists(), "both to hang")
    site.run("job", "run", "count", "--queue", "--detach")
    wait_for((site.cwd / "waiting").exists)

    for process in (*worker.pool_children(), worker):
        process.kill()

    wait_for(lambda: site.sql("SELECT 1 FROM batch_stepexecution WHERE name = 'count' AND takeovers = 1"), "a takeover")
    scheduler.terminate()
    assert scheduler.wait(30) == 0
    assert not site.sql("SELECT 1 FROM batch_jobexecution WHERE job_name = 'feed'")
