"""Finds what people have to be told, and puts the messages in the outbox.

Nothing here is called by a worker. A run that has ended, and a firing, stay marked as not reviewed until their alert
commits, so no crash loses one.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db import connection, transaction
from django.db.models import F, Prefetch, Q, QuerySet, Sum
from django.db.models.functions import Now

from jobs.alerts import alert_links, outbox
from jobs.alerts.receivers import receivers
from jobs.models import Alert, AlertMessage, Delivery, Firing, JobExecution, SkipCause, Status
from jobs.models.schedules import Launcher
from jobs.operations import attention, overdue
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Refusal
from jobs.operations.reports import records, report

FOLD_FOR = timedelta(hours=1)
"""A cause gets at most one message in this time, while it lasts."""
TOO_OLD = timedelta(days=7)
REVIEWED_AT_ONCE = 200

Kind = Alert.Kind
SCHEDULER = Actor("scheduler")


def review() -> None:
    with transaction.atomic():
        if _try_lock():
            _review_firings()
            _review_executions()
            _review_overdue()
            _close_those_of_deleted_launchers()
            rested = Q(notified_at=None) | Q(notified_at__lt=Now() - FOLD_FOR)
            for alert in Alert.objects.filter(rested, is_open=True, count__gt=F("notified_count")):
                outbox.post(alert)


def visible_alerts(actor: Actor) -> QuerySet[Alert]:
    actor.require(Permission.VIEW_RUNS)
    return Alert.objects.visible_to(actor)


def visible_messages(actor: Actor) -> QuerySet[AlertMessage]:
    actor.require(Permission.VIEW_RUNS)
    messages = AlertMessage.objects.visible_to(actor).select_related("alert")
    return messages.prefetch_related(Prefetch("deliveries", Delivery.objects.order_by("receiver_label")))


def send_test(actor: Actor) -> None:
    actor.require(Permission.ADMINISTER)
    if not receivers():
        raise Refusal("There is no receiver to send it to. Set BATCHADMIN_ALERT_URLS.")
    with transaction.atomic():
        _tell_once("", Kind.TEST, "A test alert", f"{actor.name} asked for this message.", {})
        actor.audit("test alert")


def _try_lock() -> bool:
    """One scheduler reviews at a time, so that a recovery cannot overtake its failure."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '1min'")
        cursor.execute("SELECT pg_try_advisory_xact_lock(hashtextextended('batchadmin alerts', 0))")
        return bool(cursor.fetchone()[0])


def _review_executions() -> None:
    ended = JobExecution.objects.filter(reviewed=False, ended_at__isnull=False).order_by("ended_at")
    old = ended.filter(ended_at__lt=Now() - TOO_OLD)
    JobExecution.objects.filter(pk__in=old.values("pk")[: 10 * REVIEWED_AT_ONCE]).update(reviewed=True)
    executions = list(ended.filter(ended_at__gte=Now() - TOO_OLD)[:REVIEWED_AT_ONCE])
    for execution in executions:
        if execution.status == Status.FAILED:
            _failed(execution)
        elif execution.status == Status.COMPLETED and not execution.is_replay:
            _completed(execution)
    JobExecution.objects.filter(pk__in=[each.pk for each in executions]).update(reviewed=True)


def _failed(execution: JobExecution) -> None:
    summary = report(SCHEDULER, execution)
    failure = summary.failures[0] if summary.failures else None
    body = summary.headline if summary.is_held or not failure else f"{failure.cause}. {summary.headline}"
    title = f"{execution} {'is held' if summary.is_held else 'failed'}"
    _raise(execution.job_name, Kind.FAILED, failure.fingerprint if failure else "", title, body, _about(execution))


def _completed(execution: JobExecution) -> None:
    job, subject = execution.job_name, _about(execution)
    if closed := _close(job, Kind.FAILED):
        body = f"{execution} completed."
        if (failures := sum(alert.count for alert in closed)) > 1:
            body += f" The job had failed {failures:,} times."
        if left := attention.unfinished(SCHEDULER).filter(job_name=job, status=Status.FAILED).count():
            body += f" {left:,} failed {'run still needs' if left == 1 else 'runs still need'} attention."
        _tell_once(job, Kind.RECOVERED, f"{job} has recovered", body, subject)
    causes = SkipCause.objects.filter(instance=execution.instance_id, open__gt=0)
    if commonest := causes.order_by("-open", "id").first():
        skipped = records(causes.aggregate(all=Sum("open"))["all"])
        body = f"It skipped {skipped}. The commonest cause, in {commonest.step}: {commonest.text}."
        _raise(job, Kind.SKIPS, commonest.text[:100], f"{execution} completed with skips", body, subject)
    else:
        _close(job, Kind.SKIPS)


def _review_firings() -> None:
    unseen = Firing.objects.filter(reviewed=False).order_by("id").select_related("schedule", "trigger")
    firings = list(unseen.select_for_update(no_key=True, skip_locked=True, of=["self"])[:REVIEWED_AT_ONCE])
    for firing in firings:
        launcher, subject = firing.launcher, _about(firing.launcher)
        noun = str(launcher._meta.verbose_name)
        causes = {outcome: f"{noun} {launcher.pk} {outcome}" for outcome in Firing.Outcome.values}
        if firing.needs_attention:
            title, body = f"{launcher}: {firing.trouble}", f"{firing.file_name or _due(firing)}: {firing.reason}"
            _raise(firing.job_name, Kind.MISSED, causes[firing.outcome], title, body, subject)
        elif firing.outcome == Firing.Outcome.LAUNCHED and _close(firing.job_name, Kind.MISSED, list(causes.values())):
            body = f"Its {noun} has launched #{firing.execution_id}."
            _tell_once(firing.job_name, Kind.RECOVERED, f"{launcher} is launching again", body, subject)
    Firing.objects.filter(pk__in=[each.pk for each in firings]).update(reviewed=True)


def _due(firing: Firing) -> str:
    times = (time.astimezone(firing.launcher.zone) for time in (firing.due_at, firing.last_due_at) if time)
    return "Due " + " to ".join(f"{time:%a %d %b %Y, %H:%M %Z}" for time in times)


def _review_overdue() -> None:
    late = {(each.execution.job_name, each.cause): each for each in reversed(overdue.find())}
    for alert in Alert.objects.filter(kind=Kind.OVERDUE, is_open=True):
        if late.pop((alert.job_name, alert.cause), None) is None:
            _close(alert.job_name, Kind.OVERDUE, [alert.cause])
            body = "Its runs are no longer waiting." if alert.cause == overdue.QUEUED else "The long run has ended."
            subject = {"subject": alert.subject, "subject_number": alert.subject_number}
            _tell_once(alert.job_name, Kind.RECOVERED, f"{alert.job_name} is no longer overdue", body, subject)
    for (job, cause), each in late.items():
        _raise(job, Kind.OVERDUE, cause, f"{each.execution} is overdue", each.sentence, _about(each.execution))


def _close_those_of_deleted_launchers() -> None:
    """A schedule or a trigger that is gone will never recover."""
    alerts = set(Alert.objects.filter(kind=Kind.MISSED, is_open=True).exclude(subject=""))
    gone = alerts - alert_links.with_subjects(alerts)
    Alert.objects.filter(pk__in=[alert.pk for alert in gone]).update(is_open=False)


def _raise(job: str, kind: Kind, cause: str, title: str, body: str, subject: dict[str, Any]) -> None:
    text = {"title": title, "body": body, **subject}
    key = {"job_name": job, "kind": kind, "cause": cause, "is_open": True}
    if not Alert.objects.filter(**key).update(count=F("count") + 1, last_at=Now(), **text):
        outbox.post(Alert.objects.create(**key, **text))


def _close(job: str, kind: Kind, causes: Sequence[str] | None = None) -> list[Alert]:
    alerts = Alert.objects.filter(job_name=job, kind=kind, is_open=True)
    closed = list(alerts if causes is None else alerts.filter(cause__in=causes))
    Alert.objects.filter(pk__in=[alert.pk for alert in closed]).update(is_open=False)
    return closed


def _tell_once(job: str, kind: Kind, title: str, body: str, subject: dict[str, Any]) -> None:
    outbox.post(Alert.objects.create(job_name=job, kind=kind, title=title, body=body, is_open=False, **subject))


def _about(subject: JobExecution | Launcher) -> dict[str, Any]:
    noun = Alert.Subject.EXECUTION if isinstance(subject, JobExecution) else str(subject._meta.verbose_name)
    return {"subject": noun, "subject_number": subject.pk}
