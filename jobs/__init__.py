"""Restartable batch jobs for Django. These are the names that a job's definition needs."""

from jobs.commands.wrapping import command_job
from jobs.definition.errors import BadFile, BadRecord, JobError
from jobs.definition.files import InputFile, InputFolder
from jobs.definition.flow import parallel
from jobs.definition.job import Job
from jobs.definition.parameters import param
from jobs.definition.partitions import by_file, by_range
from jobs.definition.policies import Retry, Skip
from jobs.definition.scheduling import Expect, Schedule, Trigger
from jobs.definition.steps import Pipeline, chunked, decider, tasklet

__all__ = [
    "BadFile",
    "BadRecord",
    "Expect",
    "InputFile",
    "InputFolder",
    "Job",
    "JobError",
    "Pipeline",
    "Retry",
    "Schedule",
    "Skip",
    "Trigger",
    "by_file",
    "by_range",
    "chunked",
    "command_job",
    "decider",
    "parallel",
    "param",
    "tasklet",
]
