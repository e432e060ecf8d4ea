"""Who may do what, and the record of who did."""

import enum
import getpass
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from jobs.definition import registry
from jobs.definition.blueprint import Blueprint
from jobs.definition.errors import DefinitionError
from jobs.models import AuditEntry, JobExecution
from jobs.models.executions import ExecutionQuerySet
from jobs.operations import users
from jobs.operations.refusals import Forbidden, NotFound, Refusal


class Permission(enum.StrEnum):
    VIEW_RUNS = "batch.view_runs"
    VIEW_RECORDS = "batch.view_records"
    OPERATE = "batch.operate"
    ADMINISTER = "batch.administer"


GROUPS = {
    "Viewer": [Permission.VIEW_RUNS],
    "Operator": [Permission.VIEW_RUNS, Permission.VIEW_RECORDS, Permission.OPERATE],
    "Admin": list(Permission),
}


@dataclass(frozen=True)
class Actor:
    """A signed-in user or, without one, code that runs on the server and may do anything."""

    name: str
    user: Any = None

    @classmethod
    def of(cls, user: Any) -> Self:
        return cls(user.get_username()[:200], user)

    @classmethod
    def command_line(cls) -> Self:
        try:
            return cls(f"{getpass.getuser()} (command line)")
        except (KeyError, OSError):  # A container's user may have no name.
            return cls("command line")

    @property
    def is_trusted(self) -> bool:
        return self.user is None

    def may(self, permission: Permission) -> bool:
        return self.is_trusted or permission in self._permissions

    @cached_property
    def _permissions(self) -> set[str]:
        return users.permissions_among(self.user, [each.value for each in Permission])

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            group = next(name for name, permissions in GROUPS.items() if permission in permissions)
            raise Forbidden(f"You do not have the permission for this. Ask an administrator to add you to {group}.")

    @cached_property
    def hidden_jobs(self) -> frozenset[str]:
        """The jobs that are limited to groups of which this user is not a member."""
        limited = registry.limited_jobs()
        if not limited or self.is_trusted or self.user.is_superuser:
            return frozenset()
        member_of = users.group_names(self.user)
        return frozenset(name for name, groups in limited.items() if member_of.isdisjoint(groups))

    def sees(self, job_name: str) -> bool:
        return job_name not in self.hidden_jobs

    def jobs(self) -> list[Blueprint]:
        self.require(Permission.VIEW_RUNS)
        return [job for job in registry.all_jobs() if self.sees(job.name)]

    def job(self, name: str) -> Blueprint:
        self.require(Permission.VIEW_RUNS)
        try:
            job = registry.find(name) if self.sees(name) else None
        except DefinitionError as error:
            raise Refusal(str(error), code="bad_definition") from None
        if job is None:
            names = [job.name for job in self.jobs()]
            close = get_close_matches(name, names, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The jobs are: {', '.join(names) or 'none yet'}."
            raise NotFound(f'There is no job named "{name}". {hint}')
        return job

    def executions(self) -> ExecutionQuerySet:
        self.require(Permission.VIEW_RUNS)
        return JobExecution.objects.visible_to(self)

    def execution(self, number: int) -> JobExecution:
        execution = self.executions().select_related("instance").filter(pk=number).first()
        if execution is None:
            raise NotFound(f"There is no execution #{number}. The history lists those that there are.")
        return execution

    def require_operator_of(self, execution: JobExecution) -> None:
        self.require(Permission.OPERATE)
        if not self.sees(execution.job_name):
            raise NotFound(f"There is no execution #{execution.pk}.")

    def audit(
        self,
        action: str,
        execution: JobExecution | None = None,
        detail: str = "",
        job_name: str = "",
        username: str = "",
    ) -> None:
        """Call this in the action's own transaction."""
        AuditEntry.objects.create(
            actor=self.name,
            action=action,
            job_name=execution.job_name if execution else job_name,
            execution_number=execution.pk if execution else None,
            username=username,
            detail=detail,
        )
