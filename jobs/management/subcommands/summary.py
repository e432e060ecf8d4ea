"""An execution as lines of text."""

from collections.abc import Iterable, Iterator

from django.utils.timezone import localtime

from jobs.conflicts import WAIVERS, Code
from jobs.definition.steps import StepKind
from jobs.management.subcommands.terminal import table
from jobs.models.steps import COUNTS
from jobs.operations.readings import HowRead
from jobs.operations.reports import Report
from jobs.parameters import arguments


def summary_lines(report: Report) -> Iterator[str]:
    execution = report.execution
    took = f" in {execution.duration.total_seconds():,.1f} s" if execution.duration and not execution.is_live else ""
    yield f"{execution} {execution.status}{took}"
    yield report.headline
    for failure in report.failures:
        yield f"{failure.step}: {failure}" if failure.step and len(report.failures) > 1 else str(failure)
    if behind := report.out_of_date:
        yield f"Out of date: {', '.join(behind)} ran before the last records were written."
    if report.steps:
        yield ""
        yield from table([["step", "status", *COUNTS], *_step_rows(report)])
    if following := list(_next_commands(report)):
        yield ""
        yield from table(following)


def parameter_lines(report: Report) -> Iterator[str]:
    execution = report.execution
    launched_at = localtime(execution.created_at)
    yield ""
    yield f"Attempt {execution.attempt}, launched by {execution.launched_by} at {launched_at:%F %T %Z}"
    for name, value in execution.parameters.items():
        yield f"  {name}={arguments.as_text(value)}"


def file_lines(files: Iterable[HowRead]) -> Iterator[str]:
    for file in files:
        yield ""
        yield f"How {file.step} read {file.name}"
        yield from table([[f"  {label}:", text] for label, text in file.facts()])


def _step_rows(report: Report) -> Iterator[list[str | int]]:
    for step in report.steps:
        counts = [getattr(step, name) if step.kind in (StepKind.CHUNKED, StepKind.REPLAY) else "" for name in COUNTS]
        aside = "earlier" if step.passed_over else step.exit_code if step.exit_code != step.status else ""
        yield [step.name, f"{step.status} ({aside})" if aside else step.status, *counts]


def _next_commands(report: Report) -> Iterator[list[str | int]]:
    number = report.execution.pk
    for output in report.own_outputs[:10]:
        yield ["Output (out of date):" if output.out_of_date else "Output:", f"job output {number} {output.name}"]
    if report.open_skips:
        yield ["Skipped records:", f"job skips {number}"]
    if report.can_restart:
        files = [name for name, value in report.execution.parameters.items() if arguments.files_in(value)]
        corrected = f" [{files[0]}=CORRECTED]" if files else ""
        limit = " [--skip-limit N]" if any(failure.fields is not None for failure in report.failures) else ""
        yield ["Restart:", f"job restart {number}{corrected}{limit}"]
        for code in sorted({failure.conflict for failure in report.failures} & WAIVERS.keys()):
            yield [f"{WAIVERS[Code(code)].capitalize()}:", f"job restart {number} --waive {code}"]
    if any(failure.traceback for failure in report.failures):
        yield ["Details:", f"job show {number} --log --traceback"]
