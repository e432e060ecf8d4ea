"""Turns a management command into a job."""

import argparse
import shutil
import sys
import tempfile
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from django.core.management import get_commands, load_command_class
from django.core.management.base import BaseCommand, CommandError

from jobs.commands.arguments import Argument, actions_of, leave_out, parse
from jobs.commands.output import printing_to
from jobs.definition.errors import DefinitionError, JobError
from jobs.definition.files import InputFile, InputFolder
from jobs.definition.job import Job
from jobs.definition.parameters import Parameter
from jobs.definition.runtime import Runtime
from jobs.definition.scheduling import Schedule
from jobs.definition.steps import tasklet


def command_job(
    command: str,
    *,
    name: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    files: Collection[str] = (),
    secrets: Collection[str] = (),
    schedules: Sequence[Schedule] = (),
    overdue_after: timedelta | None = None,
    groups: Sequence[str] = (),
    timeout: float | timedelta | None = None,
    queue: str = "",
) -> type[Job]:
    """Make a job of a management command, which is imported only when the job is first needed.

    `fixed` holds options as `handle()` gets them; they are left out of the form. The arguments named in `files` are
    paths that the command reads, and take uploads. Those named in `secrets` are stored encrypted.
    """

    def run(job: CommandJob) -> None:
        job.run_here()

    body = {
        "__module__": sys._getframe(1).f_globals["__name__"],
        "command": WrappedCommand(command, fixed or {}, files, secrets),
        "schedules": schedules,
        "overdue_after": overdue_after,
        "run": tasklet(timeout=timeout, queue=queue)(run),
    }
    keywords = {"name": name or command, "groups": groups}
    return types.new_class(command, (CommandJob,), keywords, lambda namespace: namespace.update(body))


class CommandFailed(JobError):
    def __init__(self, command: str, code: int, reason: str = "") -> None:
        self.cause = f"{command} exited with code {code}"
        super().__init__(f"{self.cause}: {reason}" if reason else f"{self.cause}. Its log may say why.")


@dataclass(frozen=True)
class WrappedCommand:
    """A command, and what its `command_job` line says of it."""

    name: str
    fixed: Mapping[str, Any]
    files: Collection[str]
    secrets: Collection[str]

    def load(self) -> tuple[BaseCommand, argparse.ArgumentParser]:
        app = get_commands().get(self.name)
        if app is None:
            raise DefinitionError(f'No installed app has a command named "{self.name}". `manage.py help` lists them.')
        try:
            command = load_command_class(app, self.name)
            return command, command.create_parser("", self.name)
        except Exception as error:  # One broken command must not take the other jobs' pages with it.
            raise DefinitionError(f"The command {self.name} cannot be loaded: {error!r}.") from error

    def arguments(self, parser: argparse.ArgumentParser) -> list[Argument]:
        """Those that the form asks for."""
        djangos = {action.dest for action in actions_of(BaseCommand().create_parser("", self.name))}
        return [
            Argument(action)
            for action in actions_of(parser)
            if action.dest not in {*djangos, *self.settled(parser)}
            if action.help != argparse.SUPPRESS or action.required
        ]

    def settled(self, parser: argparse.ArgumentParser) -> dict[str, Any]:
        """The options that no operator gives. As under cron, nobody is there to answer a question."""
        asks = any(action.dest == "interactive" for action in actions_of(parser))
        return {**({"interactive": False} if asks else {}), **self.fixed}

    def describe(self) -> tuple[str, dict[str, Parameter]]:
        command, parser = self.load()
        arguments = self.arguments(parser)
        self._refuse_unknown(self.fixed, {action.dest for action in actions_of(parser)})
        self._refuse_unknown([*self.files, *self.secrets], {argument.name for argument in arguments})
        declared: dict[str, Parameter] = {}
        for argument in arguments:
            if argument.name in declared:
                raise DefinitionError(f"Two of its arguments are named {argument.name}. Give one of them in fixed=.")
            declared[argument.name] = argument.parameter(
                partial(self._default_of, argument.action.dest),
                is_file=argument.name in self.files,
                is_secret=argument.name in self.secrets,
            )
        return str(command.help or f"Runs the command {self.name}."), declared

    def execute(self, values: Mapping[str, Any]) -> None:
        """Run it in this process. Any exit code but 0 raises `CommandFailed`."""
        try:
            command, parser = self.load()
            arguments, settled = self.arguments(parser), self.settled(parser)
            leave_out(parser, settled)
            options = {**parse(parser, arguments, values), "skip_checks": True, "no_color": True, **settled}
            command.execute(*options.pop("args", ()), stdout=sys.stdout, stderr=sys.stderr, **options)
        except CommandError as error:
            if error.returncode:
                raise CommandFailed(self.name, error.returncode, str(error).removeprefix("Error: ")) from error
            Job.log.info("%s", error)
        except SystemExit as ending:
            if isinstance(ending.code, int) and ending.code:
                raise CommandFailed(self.name, ending.code) from ending
            if not isinstance(ending.code, int | None):
                raise CommandFailed(self.name, 1, str(ending.code)) from ending

    def _default_of(self, dest: str) -> Any:
        return self.load()[1].get_default(dest)

    def _refuse_unknown(self, names: Collection[str], known: set[str]) -> None:
        for name in sorted(set(names) - known):
            raise DefinitionError(f'{self.name} has no argument "{name}". It has {", ".join(sorted(known))}.')


class CommandJob(Job):
    """The engine runs its one step in a subprocess. Where it cannot, as in a test, it calls `run_here`."""

    command: ClassVar[WrappedCommand]

    @classmethod
    def _describe(cls, declared: dict[str, Parameter]) -> tuple[str, dict[str, Parameter]]:
        return cls.command.describe()

    def __init__(self, runtime: Runtime, parameters: Mapping[str, Any]) -> None:
        # They do not become attributes, since a command may well have an --output or a --log.
        super().__init__(runtime, {})
        self._values = parameters

    @contextmanager
    def values_with_paths(self) -> Iterator[dict[str, Any]]:
        """A command takes paths, and the worker may have its files in a bucket."""
        with tempfile.TemporaryDirectory() as folder:
            yield {name: _on_disk(value, Path(folder, name)) for name, value in self._values.items()}

    def run_here(self) -> None:
        with self.values_with_paths() as values, printing_to(self.log):
            self.command.execute(values)


def _on_disk(value: Any, folder: Path) -> Any:
    if isinstance(value, InputFolder):
        return [_on_disk(file, folder / str(number)) for number, file in enumerate(value)]
    if not isinstance(value, InputFile):
        return value
    folder.mkdir(parents=True)
    path = folder / Path(value.name).name
    with value.open() as content, path.open("wb") as copy:
        shutil.copyfileobj(content, copy)
    return path
