"""A project that uses Django's connection pool, on a server whose own time zone is not the project's."""

import json

import pytest

from tests.scheduling.receiver import MockReceiver
from tests.support.processes import wait_for

pytestmark = pytest.mark.long

# The smallest pool there is, so that whatever takes from it starves the rest.
SETTINGS = """
DATABASES["default"]["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 1, "timeout": 3}
BATCHADMIN_ALERT_URLS = os.environ.get("SHOP_ALERTS", "")
BATCHADMIN_LEASE_SECONDS = 4
CELERY_DB_REUSE_MAX = 1000
"""
JOBS = """
import time
from django.db import connection
from jobs import tasklet
from jobs.writers import PerRecordWriter

def look_up(number):
    time.sleep(0.3)
    return Product.objects.filter(stock=number).count() + 1

class Untidy(Job, name="untidy"):
    @tasklet()
    def meddle(self):
        with connection.cursor() as cursor:
            cursor.execute("SET work_mem = '77MB'; CREATE TEMP TABLE scratch (); SELECT pg_advisory_lock(7)")

    @chunked(threads=3)
    def send(self):
        return Pipeline(reader=range(12), processor=look_up, writer=PerRecordWriter(lambda record, key: None))

class Broken(Job, name="broken"):
    @tasklet()
    def fail(self):
        raise ValueError
"""
TASKS = """
import json
from pathlib import Path
from celery import shared_task
from django.db import connection

@shared_task
def describe_session(file):
    with connection.cursor() as cursor:
        cursor.execute('''
            SELECT current_setting('TimeZone'), current_setting('work_mem'), current_setting('application_name'),
                to_regclass('scratch'), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7)
        ''')
        Path(file).write_text(json.dumps(cursor.fetchone()))
"""
RUN_IN_A_TASK = """
from django.core.management import call_command
from django.db import connection
from jobs.testing import run_job
from shop.tasks import describe_session
connection.cursor().execute("SET work_mem = '5MB'")
call_command("job", "run", "untidy")
assert run_job("untidy", new=True).status == "COMPLETED"
describe_session("after.json")
"""


@pytest.fixture
def pooled(host):
    host.sql("ALTER DATABASE shop SET TimeZone = 'America/New_York'; ALTER DATABASE shop SET work_mem = '3MB'")
    host.add_the_app({"mysite/settings.py": SETTINGS, "shop/batch.py": JOBS, "shop/tasks.py": TASKS})
    return host


def session_in(path):
    wait_for(lambda: path.exists() and path.read_text(), "the project's own task")
    return json.loads(path.read_text())


def test_a_job_that_runs_in_the_callers_process_leaves_the_callers_session_alone(pooled):
    pooled.shell(RUN_IN_A_TASK)

    assert session_in(pooled.cwd / "after.json") == ["UTC", "5MB", "", None, 0]


def test_workers_and_the_scheduler_take_nothing_from_the_pool_and_leave_nothing_in_it(pooled):
    with MockReceiver() as receiver:
        pooled.env["SHOP_ALERTS"] = receiver.url
        worker = pooled.start("celery", "--app", "mysite", "worker", "--concurrency", "1")
        scheduler = pooled.start("python", "manage.py", "scheduler")

        pooled.manage("job", "run", "untidy", "--queue", timeout=30)
        pooled.shell("from shop.tasks import describe_session; describe_session.delay('after.json')")
        pooled.manage("job", "run", "broken", "--queue", expect=1)

        assert session_in(pooled.cwd / "after.json") == ["UTC", "3MB", "", None, 0]
        wait_for(lambda: any("broken" in title for title in receiver.titles), "the alert")
    assert "couldn't get a connection" not in worker.output + scheduler.output
