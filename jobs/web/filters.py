"""The filters of long lists, such as the history and the audit trail. Their values stand in the address."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils import timezone
from django_filters import CharFilter, ChoiceFilter, DateFilter, FilterSet, NumberFilter

from jobs.models import AuditEntry, ExecutionKind, JobExecution, SkipCause, Status
from jobs.models.status import LIVE
from jobs.operations import attention, search
from jobs.operations.access import Actor

STATUSES = [
    ("attention", "Needs attention"),
    ("live", "Queued or running"),
    ("skips", "With open skips"),
    *((status.value, status.label) for status in Status if status != Status.WAITING),
]


class Search(FilterSet):  # type: ignore[misc]
    """What batch/parts/filters.html draws."""

    def __init__(self, data: QueryDict, rows: QuerySet[Any]) -> None:
        super().__init__(data, rows)
        for field in self.form.fields.values():
            field.widget.attrs["class"] = "form-select" if isinstance(field.widget, forms.Select) else "form-control"

    def offer(self, name: str, choices: Iterable[tuple[str, str]]) -> None:
        """Draw a filter of text as a list to choose from."""
        self.form.fields[name].widget = forms.Select({"class": "form-select"}, [("", "Any"), *choices])

    @cached_property
    def rows(self) -> QuerySet[Any]:
        """A filter that cannot be understood matches nothing. Leaving it out would widen an action on all matches."""
        rows: QuerySet[Any] = self.qs if self.form.is_valid() else self.queryset.none()
        return rows

    @property
    def given(self) -> dict[str, str]:
        return {name: self.data[name] for name in self.filters if self.data.get(name)}

    @property
    def query(self) -> str:
        return urlencode(self.given)


def _day(label: str, method: str) -> DateFilter:
    def plausible(day: date) -> None:
        if not 1900 < day.year < 9999:
            raise forms.ValidationError("Enter a year of four digits.")

    return DateFilter(label=label, method=method, widget=forms.DateInput({"type": "date"}), validators=[plausible])


class DatedSearch(Search):
    """Has a filter `job`, which offers the actor's jobs and also takes one whose code is gone, and a range of days."""

    time_field: str

    def __init__(self, data: QueryDict, rows: QuerySet[Any], *, actor: Actor) -> None:
        super().__init__(data, rows)
        self.actor = actor
        names = sorted({job.name for job in actor.jobs()} | set(filter(None, [data.get("job")])))
        self.offer("job", ((name, name) for name in names))

    def from_day(self, rows: QuerySet[Any], _: str, day: date) -> QuerySet[Any]:
        return search.made_since(rows, self.time_field, _midnight(day))

    def to_day(self, rows: QuerySet[Any], _: str, day: date) -> QuerySet[Any]:
        return search.made_before(rows, self.time_field, _midnight(day + timedelta(days=1)))


class HistoryFilter(DatedSearch):
    time_field = "created_at"

    value = CharFilter(
        label="Parameter value",
        method="by_value",
        widget=forms.SearchInput({"placeholder": "value, or name=value"}),
    )
    job = CharFilter("job_name", label="Job")
    status = ChoiceFilter(label="Status", choices=STATUSES, empty_label="Any", method="by_status")
    since = _day("From", "from_day")
    until = _day("To", "to_day")
    by = CharFilter("launched_by", "iexact", label="Launched by")

    def by_value(self, rows: QuerySet[JobExecution], _: str, value: str) -> QuerySet[JobExecution]:
        return search.with_value(rows, value)

    def by_status(self, rows: QuerySet[JobExecution], _: str, status: str) -> QuerySet[JobExecution]:
        if status == "attention":
            return rows & attention.unfinished(self.actor)
        if status == "skips":
            instances = SkipCause.objects.filter(open__gt=0).values("instance")
            return rows.filter(instance__in=instances, kind=ExecutionKind.RUN, is_latest=True)
        return rows.filter(status__in=LIVE if status == "live" else [status])


class AuditFilter(DatedSearch):
    time_field = "at"

    by = CharFilter("actor", "iexact", label="Who")
    job = CharFilter("job_name", label="Job")
    execution = NumberFilter("execution_number", label="Execution number", decimal_places=0, max_digits=18)
    user = CharFilter(label="User changed", method="by_user")
    since = _day("From", "from_day")
    until = _day("To", "to_day")

    def by_user(self, rows: QuerySet[AuditEntry], _: str, name: str) -> QuerySet[AuditEntry]:
        return rows.exclude(username="").filter(username__iexact=name)  # The first lets it use the index.


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), timezone.get_current_timezone())
