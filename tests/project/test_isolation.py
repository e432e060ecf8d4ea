"""The repository works whatever the default isolation level, and a job's own transactions keep that default."""

import pytest

from tests.support.probe import APP, numbers
from tests.support.processes import wait_for

pytestmark = pytest.mark.long

SETTINGS = """
from batchadmin.settings import *
from psycopg import IsolationLevel
DATABASES["default"]["OPTIONS"] = {"isolation_level": IsolationLevel.REPEATABLE_READ}
"""
LEVELS = {"server": "repeatable read", "strict server": "serializable", "django": "repeatable read"}


@pytest.fixture(params=LEVELS)
def site(request, install):
    site = install(apps=[APP])
    site.level = LEVELS[request.param]
    if request.param == "django":
        (site.cwd / "strict.py").write_text(SETTINGS)
        site.env |= {"DJANGO_SETTINGS_MODULE": "strict", "PYTHONPATH": str(site.cwd)}
    else:
        site.sql(f"ALTER ROLE CURRENT_USER SET default_transaction_isolation = '{site.level}'")
    return site


def test_chunks_commit_although_their_leases_are_renewed_meanwhile(site):
    worker = site.start("worker", "--concurrency=4")

    site.run("job", "run", "slow", "--queue", timeout=60)

    assert numbers(site) == [0, 1, 2, 3]
    assert site.sql("SELECT sum(retries + rollbacks) FROM batch_stepexecution") == [(0,)]
    assert "could not serialize" not in worker.output
    for where in ([], ["--queue"]):
        site.run("job", "run", "isolation", "--new", *where)
        assert (site.cwd / "isolation").read_text() == site.level


def test_a_launch_that_waited_for_another_sees_it(site):
    command = ("job", "run", "uppercase_words", "words=one", "--detach")
    site.run("job", "list")
    with site.connect() as holder, holder.transaction():
        holder.execute("LOCK batch_jobinstance IN SHARE MODE")
        launches = [site.start(*command) for _ in range(2)]
        wait_for(lambda: len(site.sql("SELECT FROM pg_locks WHERE NOT granted")) == 2, "both launches to wait")

    assert sorted(launch.wait(60) for launch in launches) == [0, 2]
    assert sum("is already running" in launch.output for launch in launches) == 1
