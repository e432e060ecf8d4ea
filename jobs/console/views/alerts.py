"""What people were told, and whether it reached them."""

from dataclasses import dataclass
from datetime import datetime

from django.contrib import messages
from django.db.models import Max
from django.http import HttpResponse
from django.urls import reverse

from jobs import conf
from jobs.alerts import alert_links, alerts, outbox
from jobs.alerts.receivers import receivers
from jobs.console import paging
from jobs.console.pages import Request, go, page, render_live
from jobs.console.scheduling.schedules import has_scheduler
from jobs.models import Alert, AlertMessage
from jobs.operations.access import Actor, Permission


@dataclass(frozen=True, slots=True)
class Repeats:
    """Those since an alert's last message. None of them has been sent."""

    alert: Alert
    url: str
    due_at: datetime | None
    """When they will be, unless the alert has ended."""


@dataclass(frozen=True, slots=True)
class Row:
    message: AlertMessage
    url: str
    repeats: Repeats | None


@page(Permission.VIEW_RUNS)
def index(request: Request, actor: Actor) -> HttpResponse:
    shown = paging.paginate(request, alerts.visible_messages(actor), size=25)
    context = {
        "page": shown,
        "rows": _rows(shown.rows),
        "receivers": [receiver.key for receiver in receivers()],
        "failing": outbox.failing(),
        "has_heartbeat": bool(conf.heartbeat_url()),
        "has_scheduler": has_scheduler(),
    }
    return render_live(request, "batch/scheduling/alerts.html", context, every=3)


@page(Permission.ADMINISTER, methods=["POST"])
def send_test(request: Request, actor: Actor) -> HttpResponse:
    alerts.send_test(actor)
    messages.success(request, "A test alert is on its way.")
    return go(request, reverse("batch:alerts"))


def _rows(shown: list[AlertMessage]) -> list[Row]:
    repeated = {message.alert for message in shown if message.alert.unsent_repeats}
    urls = {text: alert_links.path_of(text) for text in alert_links.with_subjects([*shown, *repeated])}
    last_messages = AlertMessage.objects.filter(alert__in=repeated).values_list("alert").annotate(Max("id"))
    last = {number for _, number in last_messages}
    rows = []
    for message in shown:
        alert = message.alert
        due_at = alert.notified_at + alerts.FOLD_FOR if alert.is_open and alert.notified_at else None
        repeats = Repeats(alert, urls.get(alert, ""), due_at) if message.pk in last else None
        rows.append(Row(message, urls.get(message, ""), repeats))
    return rows
