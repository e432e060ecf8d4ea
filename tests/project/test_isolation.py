"""The repository works whatever the default isolation level, and a job's own transactions keep that default."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection, transaction

from jobs.db.isolation import read_committed
from tests.support.probe import APP, numbers
from tests.support.processes import wait_for
from tests.testapp.models.engine import Row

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


@pytest.mark.long
def test_chunks_commit_although_their_leases_are_renewed_meanwhile(site):
    worker = site.start("worker", "--concurrency=4")

    site.run("job", "run", "slow", "--queue", timeout=60)

    assert numbers(site) == [0, 1, 2, 3]
    assert site.sql("SELECT sum(retries + rollbacks) FROM batch_stepexecution") == [(0,)]
    assert "could not serialize" not in worker.output
    for where in ([], ["--queue"]):
        site.run("job", "run", "isolation", "--new", *where)
        assert (site.cwd / "isolation").read_text() == site.level


@pytest.mark.long
def test_a_launch_that_waited_for_another_sees_it(site):
    command = ("job", "run", "uppercase_words", "words=one", "--detach")
    site.run("job", "list")
    with site.connect() as holder, holder.transaction():
        holder.execute("LOCK batch_jobinstance IN SHARE MODE")
        launches = [site.start(*command) for _ in range(2)]
        wait_for(lambda: len(site.sql("SELECT FROM pg_locks WHERE NOT granted")) == 2, "both launches to wait")

    assert sorted(launch.wait(60) for launch in launches) == [0, 2]
    assert sum("is already running" in launch.output for launch in launches) == 1


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "statement",
    [
        "/* a comment */ update testapp_row set number = number returning number",
        "SELECT number FROM testapp_row FOR UPDATE",
    ],
)
def test_any_single_statement_that_waited_for_a_change_sees_it(statement):
    def run_at_a_strict_default():
        with closing(connection), connection.cursor() as cursor:
            cursor.execute("SET default_transaction_isolation = 'repeatable read'")
            with read_committed():
                cursor.execute(statement)
            return cursor.fetchall()

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT FROM pg_locks WHERE NOT granted")
            return cursor.rowcount

    Row.objects.create(number=1)
    with ThreadPoolExecutor() as pool, transaction.atomic():
        Row.objects.update(number=2)
        found = pool.submit(run_at_a_strict_default)
        wait_for(is_waiting)

    assert found.result() == [(2,)]
