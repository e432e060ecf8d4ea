"""The console's template tags: `{% load batch %}`."""

import logging
import re
from datetime import datetime, timedelta, tzinfo
from typing import Any

from django import template
from django.template import RequestContext
from django.urls import reverse
from django.utils.html import escape, format_html
from django.utils.safestring import mark_safe

from jobs import conf
from jobs.console import formats, navigation, runs
from jobs.console.charts import marks, strips
from jobs.console.progress import Progress
from jobs.console.repair.grid import shortened
from jobs.models import Failure, StepExecution
from jobs.models.merging import Content
from jobs.repair.versions import as_text
from jobs.web import previews

register = template.Library()
register.filter("command", conf.command_for)
register.filter("exact", formats.exact)
register.filter("text_in_zone", formats.in_zone)
register.filter("marks", marks.draw)
register.filter("reads_records", runs.reads_records)
register.filter("step_status", runs.step_status)
register.filter("step_url", strips.step_url)


@register.simple_tag
def icon(name: str) -> str:
    """One of those in batch/parts/icons.html."""
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)


@register.simple_tag
def pill(status: str, word: str = "") -> str:
    """A status, a skipped record's state or a chunk's outcome, as an icon, a word and a colour."""
    look = formats.LOOKS[status]
    return format_html('<span class="pill tone-{}">{}{}</span>', look.tone, icon(look.icon), word or look.word)


@register.simple_block_tag
def table(content: str, label: str, kind: str = "") -> str:
    """`{% table "Tokens" %}…{% endtable %}`. Where it is too wide it scrolls sideways, also from the keyboard."""
    box = '<div class="table-responsive" tabindex="0" role="group" aria-label="{}">'
    return format_html(box + '<table class="table {}">{}</table></div>', label, kind, content)


@register.filter
def look(status: str) -> formats.Look:
    return formats.LOOKS[status]


@register.filter
def number(value: float | None) -> str:
    return "" if value is None or isinstance(value, str) else f"{round(value):,}"


@register.filter
def counted(value: int, nouns: str) -> str:
    """`{{ n|counted:"record" }}`, or `"retry,retries"` where the plural is not regular."""
    return formats.counted(value, *nouns.split(","))


@register.filter
def all_of(count: int) -> str:
    return "it" if count == 1 else f"all {count:,}"


@register.filter
def span(length: timedelta | float | None) -> str:
    return "" if length is None or isinstance(length, str) else formats.span(length)


@register.filter
def ago(moment: datetime | None) -> str:
    """A relative time, with the exact one on hover."""
    if not moment:
        return ""
    html = '<time datetime="{}" title="{}" data-ago>{}</time>'
    return format_html(html, moment.isoformat(timespec="seconds"), formats.exact(moment), formats.ago(moment))


@register.filter
def dated(moment: datetime | None) -> str:
    """A time in a list of past events, with the exact one on hover."""
    if not moment:
        return ""
    html = '<time datetime="{}" title="{}">{}</time>'
    return format_html(html, moment.isoformat(timespec="seconds"), formats.exact(moment), formats.dated(moment))


@register.filter
def coming(moment: datetime | str | None) -> str:
    """A time that lies ahead, with the exact one on hover. Words in its place are left as they are."""
    if not isinstance(moment, datetime):
        return moment or ""
    html = '<time datetime="{}" title="{}">{}</time>'
    return format_html(html, moment.isoformat(timespec="seconds"), formats.exact(moment), formats.coming(moment))


@register.filter
def in_zone(moment: datetime, zone: tzinfo) -> str:
    """A schedule's time in its own zone, which is named. The viewer's time is on hover."""
    html = '<time class="text-wrap" datetime="{}" title="{}">{}</time>'
    return format_html(html, moment.isoformat(timespec="seconds"), formats.exact(moment), formats.in_zone(moment, zone))


@register.inclusion_tag("batch/parts/navigation.html", takes_context=True)
def sidebar_links(context: RequestContext, section: str = "") -> dict[str, Any]:
    return {"links": navigation.links(context.request, section)}


@register.filter(expects_localtime=True)
def clock(moment: datetime) -> str:
    return f"{moment:%H:%M:%S}"


@register.filter
def log_tone(level: int) -> str:
    return "bad" if level >= logging.ERROR else "warn" if level >= logging.WARNING else ""


@register.filter
def with_code(text: str) -> str:
    """Show what stands between backticks as a command."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))  # noqa: S308 - escaped just before


@register.filter
def cell_text(content: Content) -> str:
    return shortened(as_text(content))


@register.filter
def record_of(failure: Failure) -> previews.Table:
    return previews.table_of([(failure.line, failure.fields or {}, failure.field, failure.message)], failure.source)


@register.filter
def skips_url(step: StepExecution, state: str = "all") -> str:
    partition = {"partition": step.partition_number} if step.partition_number else {}
    return reverse(
        "batch:skips", query={"execution": step.execution_id, "step": step.name, **partition, "state": state}
    )


@register.filter
def progress(step: StepExecution) -> Progress:
    return Progress(step)
