from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from celery import current_app

from batchadmin.local.postgres import private_postgres


@pytest.fixture
def queue_database():
    private_postgres().use()
    with psycopg.connect(private_postgres().conninfo("postgres"), autocommit=True) as connection:
        yield connection


def send(queue):
    current_app.send_task("jobs.run_step", [0], queue=queue)


def test_any_thread_sends_to_the_private_queue_even_when_all_make_it_at_once(queue_database):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(send, ["crowded"] * 16))

    assert queue_database.execute("SELECT count(*) FROM pgmq.q_crowded").fetchone() == (16,)


@pytest.mark.parametrize(
    "damage",
    [
        (
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = 'postgres' AND pid <> pg_backend_pid()"
        ),
        "DROP SCHEMA pgmq CASCADE",
    ],
    ids=["cut connections", "lost queue"],
)
def test_a_long_lived_sender_loses_no_message_to_earlier_damage(queue_database, damage):
    send("damaged")
    queue_database.execute("DELETE FROM pgmq.q_damaged")
    queue_database.execute(damage)

    send("damaged")

    assert queue_database.execute("SELECT count(*) FROM pgmq.q_damaged").fetchone() == (1,)
