"""Finds executions by a parameter's value or by their time, quickly also in a long history.

Matches are listed newest first, so the planner likes to walk back through all executions until it has a page of them.
These filters add conditions on the id that keep that walk short.
"""

from datetime import datetime, timedelta

from django.db.models import Count, Max, Min, Q, QuerySet

from jobs.models import JobExecution
from jobs.operations import identity

FEW = 1_000
SAMPLE = 2_000
SLACK = timedelta(minutes=10)
"""Executions that were made further apart than this have their ids in the same order."""

Executions = QuerySet[JobExecution]


def with_value(executions: Executions, value: str) -> Executions:
    """`value` is a parameter's whole value, or `name=value`, in any letter case."""
    terms = [identity.term(value)]
    found = executions.filter(terms__contains=terms)
    newest = JobExecution.objects.order_by("-id").values_list("terms", flat=True)[:SAMPLE]
    if newest.aggregate(matches=Count("terms", filter=Q(terms__contains=terms)))["matches"] > SAMPLE // 50:
        return found
    matches = JobExecution.objects.filter(terms__contains=terms)
    span = matches.aggregate(count=Count("id"), first=Min("id"), last=Max("id"))
    if span["count"] > FEW:
        return found.filter(pk__range=(span["first"], span["last"]))
    return executions.filter(pk__in=list(matches.values_list("id", flat=True)))


def made_since(executions: Executions, start: datetime) -> Executions:
    older = JobExecution.objects.filter(created_at__lt=start - SLACK).order_by("-created_at")
    return executions.filter(created_at__gte=start, pk__gt=older.values_list("id", flat=True).first() or 0)


def made_before(executions: Executions, end: datetime) -> Executions:
    newer = JobExecution.objects.filter(created_at__gt=end + SLACK).order_by("created_at")
    bound = newer.values_list("id", flat=True).first()
    return executions.filter(created_at__lt=end, **({"pk__lt": bound} if bound else {}))
