"""Workers, alerts and the audit trail."""

from datetime import datetime
from typing import Any

from ninja import Field, Query

from jobs.alerts import alerts
from jobs.api.auth import Request
from jobs.api.routes import Document, Given, Number, Page, Paging, Routes, Text, one_of
from jobs.models import Alert, AuditEntry, Process, StepExecution
from jobs.operations.access import Permission
from jobs.operations.health import why_stuck

routes = Routes("System")


class Caller(Document):
    name: str
    permissions: list[str]


class RunningStep(Document):
    id: int
    execution_id: int
    name: str
    partition_number: int


class Worker(Document):
    name: str
    kind: str = one_of(Process.Kind)
    slots: int
    queues: list[str]
    draining: bool
    started_at: datetime
    seen_at: datetime
    reaches_broker: bool
    is_stuck: bool = Field(description="It has a free slot, but takes none of the steps that wait.")
    why_stuck: str | None
    steps: list[RunningStep]


class AlertRow(Document):
    id: int
    job_name: str
    kind: str = one_of(Alert.Kind)
    title: str
    body: str
    count: int
    is_open: bool
    first_at: datetime
    last_at: datetime


class DeliveryRow(Document):
    receiver_label: str
    state: str = Field(description="`waiting`, `failing`, `delivered` or `given_up`.")
    attempts: int
    error: str
    delivered_at: datetime | None


class MessageRow(Document):
    id: int
    alert_id: int
    title: str
    body: str
    created_at: datetime
    deliveries: list[DeliveryRow]


class Entry(Document):
    id: int
    at: datetime
    actor: str
    action: str
    job_name: str
    execution_number: int | None
    username: str
    detail: str


class AuditFilter(Given):
    actor: Text | None = None
    action: Text | None = None
    job: Text | None = None
    execution: Number | None = None


@routes.reads("/me", Caller)
def get_caller(request: Request) -> Any:
    return {"name": request.auth.name, "permissions": [each.value for each in Permission if request.auth.may(each)]}


@routes.reads("/workers", list[Worker])
def list_workers(request: Request) -> Any:
    """The workers and schedulers that are alive."""
    claimed = StepExecution.objects.live().filter(token__isnull=False)
    steps = list(claimed.visible_to(request.auth).values(*RunningStep.model_fields, "worker"))
    return [
        {
            **{name: value for name, value in vars(process).items() if name in Worker.model_fields},
            "reaches_broker": not process.broker_error,
            "is_stuck": process.is_stuck,
            "why_stuck": why_stuck(process) if process.is_stuck else None,
            "steps": [step for step in steps if step["worker"] == process.name],
        }
        for process in Process.objects.alive().order_by("kind", "name")
    ]


@routes.reads("/alerts", Page[AlertRow])
def list_alerts(request: Request, paging: Query[Paging]) -> Any:
    return paging.page(alerts.visible_alerts(request.auth), newest_first=True)


@routes.reads("/alerts/messages", Page[MessageRow])
def list_alert_messages(request: Request, paging: Query[Paging]) -> Any:
    """What was sent of the alerts, and whether it reached each receiver."""
    return paging.page(alerts.visible_messages(request.auth), _message_document, newest_first=True)


def _message_document(message: Any) -> dict[str, Any]:
    fields = {name: getattr(message, name) for name in MessageRow.model_fields}
    return fields | {"deliveries": list(message.deliveries.all())}


@routes.acts("/alerts/test", None, Permission.ADMINISTER, status=204)
def send_test_alert(request: Request) -> None:
    alerts.send_test(request.auth)


@routes.reads("/audit", Page[Entry], Permission.ADMINISTER)
def list_audit_entries(request: Request, wanted: Query[AuditFilter], paging: Query[Paging]) -> Any:
    columns = {"actor": "actor__iexact", "job": "job_name", "execution": "execution_number"}
    filters = {columns.get(name, name): value for name, value in wanted if value is not None}
    entries = AuditEntry.objects.visible_to(request.auth).filter(**filters)
    return paging.page(entries, newest_first=True)
