import pytest
from django.db import connection
from django.db.backends.signals import connection_created

from jobs import Job, tasklet
from jobs.testing import run_job

pytestmark = pytest.mark.django_db(transaction=True)

STATE = """
    SELECT current_setting('work_mem'), current_setting('TimeZone'), current_setting('lock_timeout'),
        to_regclass('scratch'), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""
MESS = "SET work_mem = '77MB'; SET TimeZone = 'Asia/Tokyo'; CREATE TEMP TABLE scratch (); SELECT pg_advisory_lock(7)"


def state():
    with connection.cursor() as cursor:
        cursor.execute(STATE)
        return cursor.fetchone()


@pytest.fixture
def project_that_sets_up_its_connections():
    def set_up(connection, **_):
        connection.connection.execute("SET lock_timeout = '9s'")

    connection_created.connect(set_up)
    connection.close()
    yield
    connection_created.disconnect(set_up)
    connection.close()


@pytest.mark.parametrize("fails", [False, True])
def test_a_step_finds_its_session_as_new_whatever_the_one_before_did(project_that_sets_up_its_connections, fails):
    seen = []

    class Untidy(Job, name="untidy"):
        @tasklet()
        def first(self):
            seen.append(state())
            with connection.cursor() as cursor:
                cursor.execute(MESS)
            seen.append(state())
            assert not fails

        @tasklet()
        def second(self):
            seen.append(state())

        flow = (first.on("*").to(second),)

    run_job(Untidy)

    new, untidy, following = seen
    assert following == new != untidy
    assert following[2] == "9s"
