"""What people were told, and whether it reached them."""

from django.contrib import messages
from django.db.models import Prefetch
from django.http import HttpResponse
from django.urls import reverse

from jobs import conf
from jobs.console import paging
from jobs.console.pages import Request, go, page, render_live
from jobs.console.unattended.schedules import has_scheduler
from jobs.models import Delivery
from jobs.operations.access import Actor, Permission
from jobs.operations.unattended import alerts, outbox


@page(Permission.VIEW_RUNS)
def index(request: Request, actor: Actor) -> HttpResponse:
    latest = Delivery.objects.order_by("alert", "receiver_label", "-id").distinct("alert", "receiver_label")
    rows = alerts.visible_alerts(actor).prefetch_related(Prefetch("deliveries", latest))
    context = {
        "page": paging.paginate(request, rows, size=25),
        "receivers": outbox.receivers(),
        "undelivered": alerts.undelivered(actor).order_by("id").first(),
        "has_heartbeat": bool(conf.heartbeat_url()),
        "has_scheduler": has_scheduler(),
    }
    return render_live(request, "batch/unattended/alerts.html", context, every=3)


@page(Permission.ADMINISTER, methods=["POST"])
def send_test(request: Request, actor: Actor) -> HttpResponse:
    alerts.send_test(actor)
    messages.success(request, "A test alert is on its way.")
    return go(request, reverse("batch:alerts"))
