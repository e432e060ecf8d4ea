"""`job list`, `show`, `history` and `output`."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from django.utils.timezone import localtime

from jobs.definition import registry
from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Parameter
from jobs.files import storage
from jobs.management.subcommands.summary import file_lines, parameter_lines, summary_lines
from jobs.management.subcommands.terminal import DONE, Subcommands, Terminal, table
from jobs.models import JobExecution, Output, Status, StepExecution
from jobs.operations import search
from jobs.operations.refusals import NotFound
from jobs.operations.reports import FILES_SHOWN, job_document, report, steps_by_execution, summary_of
from jobs.parameters import arguments


def register(subcommands: Subcommands) -> None:
    subcommands.add("list", list_jobs)

    parser = subcommands.add("show", show, takes_id=True)
    parser.add_argument("--log", action="store_true", help="add its log")
    parser.add_argument("--files", action="store_true", help=f"show all its files, not only the first {FILES_SHOWN}")
    parser.add_argument("--traceback", action="store_true", help="add its failures' tracebacks")

    parser = subcommands.add("history", history)
    parser.add_argument("name", nargs="?", help="only this job")
    parser.add_argument("--status", type=str.upper, choices=[each for each in Status.values if each != Status.WAITING])
    parser.add_argument("--value", help="only with this parameter value, given alone or as key=value")
    parser.add_argument("--limit", type=lambda text: abs(int(text)), default=20, metavar="N", help="20 by default")

    parser = subcommands.add("output", output, takes_id=True, has_json=False)
    parser.add_argument("name", help="the file's name")


def list_jobs(terminal: Terminal, _: Namespace) -> int:
    """List the jobs and their parameters."""
    jobs = terminal.actor.jobs()
    lines = [line for job in jobs for line in _job_lines(job)][:-1]
    none = ["There are no jobs. Define one in an installed app's batch.py."]
    terminal.show([job_document(job) for job in jobs], lines or none)
    for mistake in registry.survey()[1]:
        terminal.note(str(mistake))
    return DONE


def show(terminal: Terminal, options: Namespace) -> int:
    """Show what happened in an execution."""
    outcome = report(terminal.actor, terminal.actor.execution(options.id))
    document, lines = outcome.document(), [*summary_lines(outcome), *parameter_lines(outcome)]
    files, more = outcome.files(None if options.files else FILES_SHOWN)
    document |= {"files": [each.document() for each in files], "more_files": more}
    lines += file_lines(files)
    if more:
        lines += ["", f"For the other {more:,}: job show {options.id} --files"]
    if options.log:
        log = outcome.execution.log_lines.order_by("id")
        document["log"] = [f"{localtime(line.logged_at):%T} {line.step}: {line.message}" for line in log]
        lines += ["", *document["log"]]
    if options.traceback:
        document["tracebacks"] = [failure.traceback for failure in outcome.failures]
        lines += ["", *document["tracebacks"]]
    terminal.show(document, lines)
    return DONE


def history(terminal: Terminal, options: Namespace) -> int:
    """List executions, the newest first."""
    wanted = {"job_name": options.name, "status": options.status}
    matching = terminal.actor.executions().filter(**{key: value for key, value in wanted.items() if value})
    found = search.with_value(matching, options.value) if options.value else matching
    executions = list(found.order_by("-id")[: options.limit])
    steps = steps_by_execution(executions)
    rows = [_history_row(execution, steps[execution.pk]) for execution in executions]
    heading = ["id", "job", "status", "launched", "read", "skipped", "parameters"]
    lines = table([heading, *rows]) if rows else ["No execution matches. `job run` makes one."]
    terminal.show([summary_of(execution, steps[execution.pk]) for execution in executions], lines)
    return DONE


def output(terminal: Terminal, options: Namespace) -> int:
    """Print a file that the job produced."""
    execution = terminal.actor.execution(options.id)
    outputs = Output.objects.filter(instance=execution.instance_id).select_related("file")
    found = outputs.filter(name=options.name).first()
    if found is None:
        names = ", ".join(outputs.order_by("id").values_list("name", flat=True)[:20])
        hint = f"It has {names}." if names else "A file appears once its step has completed."
        raise NotFound(f'{execution} has no output named "{options.name}". {hint}')
    if found.execution_id > execution.pk:
        terminal.note(f"{found.name} was made later, by #{found.execution_id}.")
    if found.out_of_date:
        terminal.note(f"{found.name} is out of date: more records were written after it was made.")
    with storage.open_file(found.file.path) as content:
        shutil.copyfileobj(content, terminal.stdout.buffer)
    terminal.stdout.flush()
    return DONE


def _job_lines(job: Blueprint) -> Iterator[str]:
    yield f"{job.name}  {job.summary}".rstrip()
    rows = [[f"  {each.name}", each.expects, _remarks(each)] for each in job.parameters.values()]
    yield from table(rows) if rows else ()
    yield ""


def _remarks(parameter: Parameter) -> str:
    remarks = [parameter.help]
    if parameter.default is None or (not parameter.required and (parameter.secret or callable(parameter.default))):
        remarks.append("Optional.")
    elif not parameter.required:
        remarks.append(f"Default: {arguments.as_text(arguments.encode(parameter, parameter.default))}.")
    if parameter.secret:
        remarks.append(f"Secret: give it as --env {parameter.name}=VARIABLE.")
    if parameter.samples:
        remarks.append(f"Try {parameter.name}=sample.")
    return " ".join(filter(None, remarks))


def _history_row(execution: JobExecution, steps: list[StepExecution]) -> list[Any]:
    values = " ".join(
        f"{name}={arguments.as_text(value)}" for name, value in execution.parameters.items() if value is not None
    )
    return [
        f"#{execution.pk}",
        execution.job_name + (" (replay)" if execution.is_replay else ""),
        execution.status,
        f"{localtime(execution.created_at):%F %T}",
        max((step.read for step in steps), default=0),
        sum(step.skipped for step in steps),
        " ".join(values.split())[:60],
    ]
