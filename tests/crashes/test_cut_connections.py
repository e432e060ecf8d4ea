"""A connection that is cut at a COMMIT leaves its process in doubt: the transaction may or may not have landed."""

import pytest

from tests.crashes.ordeal import Ordeal
from tests.support.processes import wait_for

pytestmark = pytest.mark.long


def log(outside):
    return [line for (line,) in outside.database.sql("SELECT message FROM batch_logline WHERE level < 30 ORDER BY id")]


def test_no_record_is_lost_or_doubled_whichever_commit_is_cut(outside):
    ordeal = Ordeal(outside.site, database=outside.database)
    ordeal.launch(records=10_000, files=2)

    for lands in (True, False) * 3:
        wait_for(outside.proxy.cut(after=b"batch_chunkentry", lands=lands).is_set, "a chunk's commit")
        ordeal.await_progress()
    completion = outside.proxy.cut(after=b"\"exit_code\" = 'COMPLETED'")

    ordeal.finish()
    assert completion.is_set()


def test_a_tasklet_keeps_its_lease_and_each_log_line_once_whichever_commit_is_cut(outside):
    site, proxy = outside.site, outside.proxy
    site.start("scheduler")
    site.start("worker", "--concurrency=1")

    cut = proxy.cut(after=b'INSERT INTO "batch_logline"')
    site.run("job", "run", "talk", "--detach")
    wait_for(cut.is_set, "the first line")
    cut = proxy.cut(after=b"middle", lands=False)
    (site.cwd / "go").touch()
    wait_for(lambda: "middle" in log(outside) or outside.statuses() == ["FAILED"], "the next line")
    assert (cut.is_set(), outside.statuses()) == (True, ["RUNNING"])
    cut = proxy.cut(after=b"\"exit_code\" = 'COMPLETED'", lands=False)
    (site.cwd / "end").touch()

    wait_for(lambda: outside.statuses() != ["RUNNING"], "the end")
    assert (cut.is_set(), outside.statuses(), log(outside)) == (True, ["COMPLETED"], ["first", "middle", "last"])


def test_a_step_whose_claim_got_no_answer_is_run_with_no_takeover(outside):
    outside.site.start("worker", "--concurrency=1")
    cut = outside.proxy.cut(at=b"SET status = 'RUNNING', token")

    outside.site.run("job", "run", "touch", "--detach")

    wait_for(lambda: outside.statuses() == ["COMPLETED"], "the run, with no scheduler to take it over")
    assert cut.is_set()
