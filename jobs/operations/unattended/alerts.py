"""Finds what people have to be told, and puts the messages in the outbox.

Nothing here is called by a worker. A run that has ended, and a firing, stay marked as not reviewed until their alert
commits, so no crash loses one.
"""

from collections.abc import Sequence
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import Now
from django.urls import reverse

from jobs.models import Alert, Delivery, Firing, JobExecution, SkipCause, Status
from jobs.operations.access import Actor, Permission
from jobs.operations.refusals import Refusal
from jobs.operations.reports import records, report
from jobs.operations.unattended import outbox, overdue

FOLD_FOR = timedelta(hours=1)
"""A cause gets at most one message in this time, while it lasts."""
TOO_OLD = timedelta(days=7)
REVIEWED_AT_ONCE = 200

Kind = Alert.Kind


def review() -> None:
    with transaction.atomic():
        if _take_turn():
            _review_firings()
            _review_executions()
            _review_overdue()
            rested = Q(told_at=None) | Q(told_at__lt=Now() - FOLD_FOR)
            for alert in Alert.objects.filter(rested, is_open=True, count__gt=F("told")):
                outbox.post(alert)


def visible_alerts(actor: Actor) -> QuerySet[Alert]:
    actor.require(Permission.VIEW_RUNS)
    return Alert.objects.exclude(job_name__in=actor.hidden_jobs)


def undelivered(actor: Actor) -> QuerySet[Delivery]:
    """The messages that a receiver has failed to take so far."""
    waiting = Delivery.objects.filter(next_try_at__isnull=False, alert__in=visible_alerts(actor))
    return waiting.exclude(error="")


def send_test(actor: Actor) -> None:
    actor.require(Permission.ADMINISTER)
    if not outbox.receivers():
        raise Refusal("There is no receiver to send it to. Set BATCHADMIN_ALERT_URLS.")
    with transaction.atomic():
        _tell_once("", Kind.TEST, "A test alert", f"{actor.name} asked for this message.", _page("alerts"))
        actor.audit("test alert")


def _take_turn() -> bool:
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
    summary = report(Actor("scheduler"), execution)
    failure = summary.failures[0] if summary.failures else None
    body = summary.headline if summary.is_held or not failure else f"{failure.cause}. {summary.headline}"
    title = f"{execution} {'is held' if summary.is_held else 'failed'}"
    page = _page("execution", execution.pk)
    _raise(execution.job_name, Kind.FAILED, failure.fingerprint if failure else "", title, body, page)


def _completed(execution: JobExecution) -> None:
    job, page = execution.job_name, _page("execution", execution.pk)
    if _close(job, Kind.FAILED):
        body = f"{execution} completed."
        if left := JobExecution.objects.filter(job_name=job, is_latest=True, status=Status.FAILED).count():
            body += f" Failed executions that still wait to be restarted or abandoned: {left:,}."
        _tell_once(job, Kind.RECOVERED, f"{job} has recovered", body, page)
    causes = SkipCause.objects.filter(instance=execution.instance_id, open__gt=0)
    if commonest := causes.order_by("-open", "id").first():
        skipped = records(causes.aggregate(all=Sum("open"))["all"])
        body = f"It skipped {skipped}. The commonest cause, in {commonest.step}: {commonest.text}."
        _raise(job, Kind.SKIPS, commonest.text[:100], f"{execution} completed with skips", body, page)
    else:
        _close(job, Kind.SKIPS)


def _review_firings() -> None:
    unseen = Firing.objects.filter(reviewed=False).order_by("id").select_related("schedule", "trigger")
    firings = list(unseen.select_for_update(no_key=True, skip_locked=True, of=["self"])[:REVIEWED_AT_ONCE])
    for firing in firings:
        launcher = firing.launcher
        noun = str(launcher._meta.verbose_name)
        causes = {outcome: f"{noun} {launcher.pk} {outcome}" for outcome in Firing.Outcome.values}
        page = _page(noun, launcher.pk)
        if firing.needs_attention:
            subject = firing.file_name or f"Due {firing.due_at.astimezone(launcher.zone):%a %d %b %Y, %H:%M %Z}"
            title = f"{launcher}: {firing.trouble}"
            _raise(firing.job_name, Kind.MISSED, causes[firing.outcome], title, f"{subject}: {firing.reason}", page)
        elif firing.outcome == Firing.Outcome.LAUNCHED and _close(firing.job_name, Kind.MISSED, list(causes.values())):
            body = f"Its {noun} has launched #{firing.execution_id}."
            _tell_once(firing.job_name, Kind.RECOVERED, f"{launcher} is launching again", body, page)
    Firing.objects.filter(pk__in=[each.pk for each in firings]).update(reviewed=True)


def _review_overdue() -> None:
    late = {(each.execution.job_name, each.cause): each for each in reversed(overdue.find())}
    for alert in Alert.objects.filter(kind=Kind.OVERDUE, is_open=True):
        if late.pop((alert.job_name, alert.cause), None) is None:
            _close(alert.job_name, Kind.OVERDUE, [alert.cause])
            body = "Its runs are no longer waiting." if alert.cause == overdue.QUEUED else "The long run has ended."
            _tell_once(alert.job_name, Kind.RECOVERED, f"{alert.job_name} is no longer overdue", body, alert.page)
    for (job, cause), each in late.items():
        title, page = f"{each.execution} is overdue", _page("execution", each.execution.pk)
        _raise(job, Kind.OVERDUE, cause, title, each.sentence, page)


def _raise(job: str, kind: Kind, cause: str, title: str, body: str, page: str) -> None:
    text = {"title": title, "body": body, "page": page}
    key = {"job_name": job, "kind": kind, "cause": cause, "is_open": True}
    if not Alert.objects.filter(**key).update(count=F("count") + 1, last_at=Now(), **text):
        outbox.post(Alert.objects.create(**key, **text))


def _close(job: str, kind: Kind, causes: Sequence[str] | None = None) -> int:
    alerts = Alert.objects.filter(job_name=job, kind=kind, is_open=True)
    return (alerts if causes is None else alerts.filter(cause__in=causes)).update(is_open=False)


def _tell_once(job: str, kind: Kind, title: str, body: str, page: str) -> None:
    outbox.post(Alert.objects.create(job_name=job, kind=kind, title=title, body=body, page=page, is_open=False))


def _page(name: str, *arguments: int) -> str:
    try:
        return reverse(f"batch:{name}", args=arguments)
    except Exception:  # noqa: BLE001 - the console may not be mounted, or be broken, and the alert must still go
        return ""
