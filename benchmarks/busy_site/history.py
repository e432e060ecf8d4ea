"""Makes years of history in SQL, by copying the rows of a few real runs."""

from contextlib import contextmanager
from dataclasses import dataclass

from django.contrib.auth.models import Group, User
from django.db import connection

from busy_site.batch import FEEDS
from jobs.models import (
    AuditEntry,
    ChunkEntry,
    JobExecution,
    JobInstance,
    LogLine,
    Process,
    SkipCause,
    SkippedRecord,
    StepExecution,
)
from jobs.testing import run_job

FIRST = 100
"""The ids below this are the real runs'."""
UNFINISHED = 200
PARTITIONS = 500
LOG_LINES = 10_000
USERS = 10_000


@dataclass(frozen=True)
class Landmarks:
    """The executions that have most to show."""

    with_skips: int
    failed: int
    partitioned: int


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


def copy(row, source, **columns):
    """Insert a copy of the row for each of `source`'s, with these columns set to SQL expressions."""
    table = row._meta.db_table
    names = [field.column for field in row._meta.concrete_fields if field.column in columns or not field.primary_key]
    values = ", ".join(str(columns.get(name, f'original."{name}"')) for name in names)
    listed = ", ".join(f'"{name}"' for name in names)
    sql(f"INSERT INTO {table} ({listed}) SELECT {values} FROM {table} original, {source} WHERE original.id = {row.pk}")


@contextmanager
def indexed_afterwards(*models):
    with connection.schema_editor(atomic=False) as editor:
        indexes = [(model, index) for model in models for index in model._meta.indexes]
        for model, index in indexes:
            editor.remove_index(model, index)
        yield
        for model, index in indexes:
            editor.add_index(model, index)


def generate(executions, skips):
    sql("TRUNCATE batch_jobinstance, batch_auditentry, batch_process, examples_person RESTART IDENTITY CASCADE")
    done = run_job("people_etl", {"source": "sample"}).execution
    failed = run_job("people_etl", {"source": "sample:people_damaged.csv"}).execution
    split = run_job("split").execution
    sql("SET session_replication_role = replica")  # Foreign keys hold by construction, and are slow to check.
    with indexed_afterwards(JobExecution, StepExecution, SkippedRecord, AuditEntry):
        _executions(done, failed, executions)
        _skips(done, skips)
    _partitions(split)
    _users()
    line = LogLine.objects.create(execution=done, step="load", level=20, message="", logged_at=done.created_at)
    copy(line, f"generate_series(1, {LOG_LINES}) n", message="'Chunk ' || n || ' went through without trouble'")
    sql("SET session_replication_role = DEFAULT")
    sql("VACUUM ANALYZE")
    return Landmarks(done.pk, failed.pk, split.pk)


def _executions(done, failed, count):
    """Three years of them. One in 50 fails and is restarted, and the last few of those still wait.

    A few jobs have most of the runs. `feed_00` stopped running long ago, and the last feed has never run.
    """
    last = FIRST + count - 1
    sql("DROP TABLE IF EXISTS plan")
    sql(f"""
        CREATE TEMPORARY TABLE plan AS
        SELECT n, instance, fails, fails AND NOT waits AS restarted, n - instance + 1 AS attempt,
            now() - ({last} - n + 1) * (interval '3 years' / {count}) AS at,
            'feed_' || to_char(CASE WHEN instance < {FIRST + count // 10} THEN 0
                ELSE 1 + floor({FEEDS - 2} * (instance * 7919::bigint % 1009 / 1009.0) ^ 2) END, 'FM00') AS job
        FROM generate_series({FIRST}, {last}) n,
            LATERAL (SELECT n % 50 = 0 AS fails, n > {last - min(UNFINISHED * 50, count // 2)} AS waits) outcome,
            LATERAL (SELECT n - (n % 50 = 1 AND NOT waits)::int AS instance) whose
    """)
    status = "CASE WHEN fails THEN 'FAILED' ELSE 'COMPLETED' END"
    times = {"started_at": "at", "ended_at": "at + (20 + n % 17) * interval '1 second'"}
    name, who = "'feed-' || instance || '.csv'", "CASE WHEN n % 10 > 0 THEN 'schedule' ELSE 'operator' || n % 7 END"
    copy(
        done.instance,
        "(SELECT * FROM plan WHERE attempt = 1) plan",
        id="n",
        job_name="job",
        identity="n",
        outcome="CASE WHEN fails AND NOT restarted THEN '' ELSE 'COMPLETED' END",
    )
    copy(
        done,
        "plan",
        id="n",
        instance_id="instance",
        job_name="job",
        attempt="plan.attempt",
        is_latest="NOT restarted",
        status=status,
        parameters=f"jsonb_set(original.parameters, '{{source,name}}', to_jsonb({name}))",
        search_terms=f"ARRAY[{name}, 'source=' || {name}, CASE WHEN job = 'feed_00' THEN 'old' ELSE 'new' END]",
        launched_by=who,
        created_at="at",
        **times,
    )
    load, report = done.steps.order_by("id")
    copy(load, "plan", id="2 * n", execution_id="n", status=status, **times)
    copy(report, "(SELECT * FROM plan WHERE NOT fails) plan", id="2 * n + 1", execution_id="n", **times)
    copy(
        failed.failures.get(),
        "(SELECT * FROM plan WHERE fails) plan",
        execution_id="n",
        step_id="2 * n",
        fingerprint="CASE WHEN n % 250 = 0 THEN original.fingerprint ELSE to_hex(n % 1000) END",
        occurred_at="at",
    )
    copy(AuditEntry.objects.earliest("id"), "plan", at="plan.at", actor=who, job_name="job", execution_number="n")
    sql(f"SELECT setval('batch_stepexecution_id_seq', {2 * last + 1})")


def _skips(done, count):
    """A fifth are open in one run. The rest are spread over runs, 40 in each, and one in 50 of those is open."""
    record = done.instance.skips.earliest("id")
    many, chunks = count // 5, count // 500
    numbered = {"position": "i", "line": "i + 2", "key": "i", "fields": "replace(original.fields, '@', i || '@')"}
    copy(record, f"generate_series(1, {many}) i", chunk="11 + (i - 1) / 100", **numbered)
    copy(
        ChunkEntry.objects.get(step=record.step, number=record.chunk),
        f"generate_series(11, {10 + chunks}) n",
        number="n",
        written=900,
        skipped=100,
    )
    sql(f"UPDATE batch_skipcause SET open = open + {many} WHERE id = {record.cause_id}")
    sql(f"""UPDATE batch_stepexecution SET read = read + {10 * many}, written = written + {9 * many},
            skipped = skipped + {many}, chunks = chunks + {chunks} WHERE id = {record.step_id}""")

    runs = f"(SELECT n, n % 500 = 5 AS is_open FROM plan WHERE n % 10 = 5 LIMIT {(count - many) // 40}) plan"
    state = "CASE WHEN is_open THEN 'open' ELSE 'repaired' END"
    cause = SkipCause.objects.get(pk=record.cause_id)
    copy(cause, runs, id="n", instance_id="n", open="40 * is_open::int", repaired="40 * (NOT is_open)::int")
    source = f"{runs}, generate_series(1, 40) i"
    copy(record, source, instance_id="n", step_id="2 * n", cause_id="n", state=state, **numbered)


def _partitions(split):
    """Make it look half-way through many partitions, on one worker."""
    step, partition = split.steps.order_by("id")
    half, later = PARTITIONS // 2, "now() + interval '1 day'"
    is_running = f"n BETWEEN {half} AND {half + 7}"
    copy(
        partition,
        f"generate_series(2, {PARTITIONS}) n",
        partition_number="n",
        status=f"CASE WHEN {is_running} THEN 'RUNNING' WHEN n < {half} THEN 'COMPLETED' ELSE 'QUEUED' END",
        token=f"CASE WHEN {is_running} THEN gen_random_uuid() END",
        lease_expires_at=f"CASE WHEN {is_running} THEN {later} END",
    )
    split.steps.filter(pk=step.pk).update(status="RUNNING", ended_at=None, partition_count=PARTITIONS)
    JobExecution.objects.filter(pk=split.pk).update(status="RUNNING", ended_at=None, inline=False)
    JobInstance.objects.filter(pk=split.instance_id).update(outcome="")
    Process.objects.create(name=partition.worker, kind="worker", slots=8, queues=[""])
    Process.objects.create(name="scheduler", kind="scheduler")
    sql(f"UPDATE batch_process SET seen_at = {later}")


def _users():
    users = (User(username=f"user{number}", email=f"user{number}@example.com") for number in range(USERS))
    User.objects.bulk_create(users, ignore_conflicts=True)
    Group.objects.get(name="Viewer").user_set.add(*User.objects.filter(username__startswith="user")[: USERS // 2])
