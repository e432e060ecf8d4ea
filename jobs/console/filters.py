"""The filters of the history and of the audit trail. Their values stand in the address."""

from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils import timezone
from django_filters import CharFilter, ChoiceFilter, DateFilter, FilterSet, NumberFilter

from jobs.models import JobExecution, SkipCause, Status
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
    """Has a filter `job`, which offers the actor's jobs and also takes one whose code is gone."""

    def __init__(self, data: QueryDict, rows: QuerySet[Any], *, actor: Actor) -> None:
        super().__init__(data, rows)
        self.actor = actor
        names = sorted({job.name for job in actor.jobs()} | set(filter(None, [data.get("job")])))
        self.form.fields["job"].widget = forms.Select(choices=[("", "Any"), *((name, name) for name in names)])
        for field in self.form.fields.values():
            field.widget.attrs["class"] = "form-select" if isinstance(field.widget, forms.Select) else "form-control"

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


class HistoryFilter(Search):
    value = CharFilter(
        label="Parameter value",
        method="by_value",
        widget=forms.SearchInput({"placeholder": "value, or name=value"}),
    )
    job = CharFilter("job_name", label="Job")
    status = ChoiceFilter(label="Status", choices=STATUSES, empty_label="Any", method="by_status")
    since = _day("From", "from_day")
    until = _day("To", "to_day")
    by = CharFilter("launched_by", label="Launched by")

    def by_value(self, rows: QuerySet[JobExecution], _: str, value: str) -> QuerySet[JobExecution]:
        return search.with_value(rows, value)

    def by_status(self, rows: QuerySet[JobExecution], _: str, status: str) -> QuerySet[JobExecution]:
        if status == "attention":
            return rows & attention.unfinished(self.actor)
        if status == "skips":
            instances = SkipCause.objects.filter(open__gt=0).values("instance")
            return rows.filter(instance__in=instances, series=0, is_latest=True)
        return rows.filter(status__in=LIVE if status == "live" else [status])

    def from_day(self, rows: QuerySet[JobExecution], _: str, day: date) -> QuerySet[JobExecution]:
        return search.made_since(rows, _midnight(day))

    def to_day(self, rows: QuerySet[JobExecution], _: str, day: date) -> QuerySet[JobExecution]:
        return search.made_before(rows, _midnight(day + timedelta(days=1)))


class AuditFilter(Search):
    by = CharFilter("actor", label="Who")
    job = CharFilter("job_name", label="Job")
    execution = NumberFilter("execution_number", label="Execution number", decimal_places=0, max_digits=18)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), timezone.get_current_timezone())
