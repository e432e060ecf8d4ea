"""The sidebar."""

from typing import Any, NamedTuple

from django.urls import reverse

from jobs import conf
from jobs.console.scheduling import summaries
from jobs.models import Status
from jobs.operations import attention
from jobs.operations.access import Permission

SECTIONS = (
    ("overview", "Overview", "speedometer2", Permission.VIEW_RUNS),
    ("jobs", "Jobs", "diagram-3", Permission.VIEW_RUNS),
    ("history", "History", "clock-history", Permission.VIEW_RUNS),
    ("failures", "Failures", "bug", Permission.VIEW_RUNS),
    ("skips", "Skipped records", "wrench", Permission.VIEW_RECORDS),
    ("schedules", "Schedules", "arrow-repeat", Permission.VIEW_RUNS),
    ("workers", "Workers", "cpu", Permission.VIEW_RUNS),
    ("users", "Users", "people", Permission.ADMINISTER),
    ("audit", "Audit", "journal-text", Permission.ADMINISTER),
)
SECTION_OF_PAGE = {
    **dict.fromkeys(("job", "launch"), "jobs"),
    **dict.fromkeys(("execution", "step", "partition", "restart", "log", "bulk", "chunk"), "history"),
    **dict.fromkeys(("add_user", "user", "set_password", "delete_user"), "users"),
}


class Link(NamedTuple):
    url: str
    label: str
    icon: str
    is_current: bool
    badge: int
    tone: str


def links(request: Any, section: str = "") -> list[Link]:
    """`section` is the current one. By default it follows from the name of the page's URL."""
    actor = getattr(request, "actor", None)
    if actor is None or not actor.may(Permission.VIEW_RUNS):
        return []
    name = request.resolver_match.url_name
    section = section or SECTION_OF_PAGE.get(name, name)
    failed = attention.unfinished(actor).exclude(status=Status.STOPPED)
    badges = {"failures": (failed[:1000].count(), "bad")}  # A badge stops at "999+".
    badges["schedules"] = (summaries.needing_attention(actor).count(), "bad")
    if actor.may(Permission.VIEW_RECORDS):
        badges["skips"] = (attention.open_skips(actor), "warn")
    return [
        Link(reverse(f"batch:{name}"), label, icon, name == section, *badges.get(name, (0, "")))
        for name, label, icon, permission in SECTIONS
        if actor.may(permission) and (name != "users" or conf.manages_users())
    ]
