"""Who is working?"""

from collections import defaultdict

from django.db.models import Count, Min
from django.http import HttpResponse

from jobs.console.pages import Request, page, render_live
from jobs.models import Process, Status, StepExecution
from jobs.operations.access import Actor, Permission
from jobs.operations.health import health, is_silent, is_worked_on, why_stuck


@page(Permission.VIEW_RUNS)
def workers(request: Request, actor: Actor) -> HttpResponse:
    services = health(actor)
    steps = StepExecution.objects.visible_to(actor)
    held = defaultdict(list)
    running = steps.filter(status=Status.RUNNING).select_related("execution").order_by("id")
    running = running.defer("checkpoint", "context", "partition", "execution__stored_graph")
    for step in running.filter(is_worked_on()):
        held[step.worker].append(step)
    queued = steps.filter(status=Status.QUEUED, execution__inline=False)
    queues = queued.values("queue").annotate(steps=Count("id"), since=Min("queued_at")).order_by("queue")
    context = {
        "health": services,
        "workers": [
            (worker, _queue_names(worker), held.pop(worker.name, []), why_stuck(worker) if worker.is_stuck else "")
            for worker in services.workers
        ],
        "elsewhere": [step for others in held.values() for step in others],
        "deserted": [(step, services.silence(step.worker)) for step in running.filter(is_silent())],
        "queues": [(queue, services.delay_of_queue(queue["queue"])) for queue in queues],
        "silent": Process.objects.silent().order_by("-seen_at")[:10],
    }
    return render_live(request, "batch/workers.html", context, every=3)


def _queue_names(worker: Process) -> list[str]:
    """The default queue is listed both by its name and as ""."""
    return [queue for queue in worker.queues if queue] or ["default"]
