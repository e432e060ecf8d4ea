"""An alert links to its run, schedule or trigger only for as long as that is there."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet
from django.urls import reverse

from jobs import conf
from jobs.models import JobExecution, StoredSchedule, StoredTrigger
from jobs.models.alerts import AlertText

Subject = AlertText.Subject


def with_subjects(texts: Iterable[AlertText]) -> set[AlertText]:
    """Those whose subject has not been deleted, pruned or taken out of the code."""
    subjects: dict[str, QuerySet[Any]] = {
        Subject.EXECUTION: JobExecution.objects.all(),
        Subject.SCHEDULE: StoredSchedule.objects.filter(retired_at=None),
        Subject.TRIGGER: StoredTrigger.objects.filter(retired_at=None),
    }
    texts = list(texts)
    there = set()
    for subject, rows in subjects.items():
        numbers = [text.subject_number for text in texts if text.subject == subject]
        there |= {(subject, number) for number in rows.filter(pk__in=numbers).values_list("id", flat=True)}
    return {text for text in texts if (text.subject, text.subject_number) in there}


def path_of(text: AlertText) -> str:
    return reverse(f"batch:{text.subject}", args=[text.subject_number])


def link_to_send(text: AlertText) -> str:
    has_subject = with_subjects([text])
    try:
        return conf.console_url() + (path_of(text) if has_subject else reverse("batch:alerts"))
    except Exception:  # noqa: BLE001 - the console may not be mounted, or be broken, and the alert must still go
        return ""
