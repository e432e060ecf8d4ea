"""Finds executions by a parameter's value, and any rows by their time, quickly also in a long history.

Matches are listed newest first, so the planner likes to walk back through all executions until it has a page of them.
These filters add conditions on the id that keep that walk short.
"""

from datetime import datetime, timedelta
from typing import TypeVar

from django.db.models import Count, Max, Min, Q, QuerySet

from jobs.models import JobExecution
from jobs.models.base import RepositoryModel
from jobs.operations import identity

FEW = 1_000
SAMPLE = 2_000
SLACK = timedelta(minutes=10)
"""Rows that were made further apart than this have their ids in the same order."""

M = TypeVar("M", bound=RepositoryModel)
Executions = QuerySet[JobExecution]


def with_value(executions: Executions, value: str) -> Executions:
    """`value` is a parameter's whole value, or `name=value`, in any letter case."""
    search_terms = [identity.term(value)]
    found = executions.filter(search_terms__contains=search_terms)
    newest = JobExecution.objects.order_by("-id").values_list("search_terms", flat=True)[:SAMPLE]
    if (
        newest.aggregate(matches=Count("search_terms", filter=Q(search_terms__contains=search_terms)))["matches"]
        > SAMPLE // 50
    ):
        return found
    matches = JobExecution.objects.filter(search_terms__contains=search_terms)
    span = matches.aggregate(count=Count("id"), first=Min("id"), last=Max("id"))
    if span["count"] > FEW:
        return found.filter(pk__range=(span["first"], span["last"]))
    return executions.filter(pk__in=list(matches.values_list("id", flat=True)))


def made_since(rows: QuerySet[M], time_field: str, start: datetime) -> QuerySet[M]:
    older = rows.model.objects.filter(**{f"{time_field}__lt": start - SLACK}).order_by(f"-{time_field}")
    return rows.filter(**{f"{time_field}__gte": start}, pk__gt=older.values_list("pk", flat=True).first() or 0)


def made_before(rows: QuerySet[M], time_field: str, end: datetime) -> QuerySet[M]:
    newer = rows.model.objects.filter(**{f"{time_field}__gt": end + SLACK}).order_by(time_field)
    bound = newer.values_list("pk", flat=True).first()
    return rows.filter(**{f"{time_field}__lt": end}, **({"pk__lt": bound} if bound else {}))
