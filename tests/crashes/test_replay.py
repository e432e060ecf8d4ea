import json
import signal

from tests.support.processes import wait_for

RECORDS = 600
"""The job's processor refuses each 101st, and filters out each 10th."""


def test_a_replay_that_is_killed_in_mid_chunk_loses_and_repeats_nothing(install):
    site = install(apps=["tests.crashes.app"], BATCHADMIN_LEASE_SECONDS=2)
    site.sql("CREATE TABLE entries (number integer CONSTRAINT closed CHECK (number < 0))")
    (site.cwd / "input").mkdir()
    (site.cwd / "input/0.csv").write_text("number\n" + "\n".join(map(str, range(1, RECORDS + 1))))
    site.run("job", "run", "endure", "folder=input")
    waits = "CHECK (number <> 325 OR pg_advisory_xact_lock_shared(1) IS NOT NULL)"
    site.sql(f"ALTER TABLE entries DROP CONSTRAINT closed, ADD {waits}")

    with site.connect() as connection, connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(1)")
        replay = site.start("job", "replay", 1)
        wait_for(lambda: site.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), "record 325")
        replay.kill()
        assert replay.wait() == -signal.SIGKILL
    assert 0 < len(site.sql("SELECT FROM entries")) < 325
    wait_for(lambda: site.sql("SELECT FROM batch_stepexecution WHERE lease_expires_at < now()"), "the lease")
    restarted = json.loads(site.run("job", "restart", 2, "--json").stdout)

    wanted = [number for number in range(1, RECORDS + 1) if number % 101 and number % 10]
    assert [number for (number,) in site.sql("SELECT number FROM entries ORDER BY number")] == wanted
    assert site.run("job", "output", 3, "entries.replay-1.csv").stdout.split()[1:] == list(map(str, wanted))
    assert restarted["open_skips"] == RECORDS // 101
