"""The job repository."""

from jobs.models.alerts import Alert, AlertMessage, Delivery
from jobs.models.api import ApiToken, IdempotentResponse
from jobs.models.audit import AuditEntry
from jobs.models.changes import CellChange, Change
from jobs.models.executions import ExecutionKind, JobExecution, JobInstance, LogLine
from jobs.models.failures import Failure
from jobs.models.files import FileCopy, FileReading, LoadedFile, Output, OutputPart, RecordLayout, StoredFile
from jobs.models.processes import Process
from jobs.models.schedules import Firing, SettingChange, StoredSchedule, StoredTrigger, WatchedFile
from jobs.models.skips import SkipCause, SkippedRecord
from jobs.models.status import Phase, Status
from jobs.models.steps import ChunkEntry, KeyPage, Receipt, StepExecution

__all__ = [
    "Alert",
    "AlertMessage",
    "ApiToken",
    "AuditEntry",
    "CellChange",
    "Change",
    "ChunkEntry",
    "Delivery",
    "ExecutionKind",
    "Failure",
    "FileCopy",
    "FileReading",
    "Firing",
    "IdempotentResponse",
    "JobExecution",
    "JobInstance",
    "KeyPage",
    "LoadedFile",
    "LogLine",
    "Output",
    "OutputPart",
    "Phase",
    "Process",
    "Receipt",
    "RecordLayout",
    "SettingChange",
    "SkipCause",
    "SkippedRecord",
    "Status",
    "StepExecution",
    "StoredFile",
    "StoredSchedule",
    "StoredTrigger",
    "WatchedFile",
]
