"""Schedules and triggers, and what became of each time that one fired."""

from datetime import datetime
from functools import cached_property
from itertools import islice
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db import connection, models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.definition.cron import Cron
from jobs.models.base import RepositoryModel
from jobs.models.executions import JobExecution
from jobs.models.text import AnyTextField


def database_time() -> datetime:
    """The one clock that all schedulers share."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT statement_timestamp()")
        now: datetime = cursor.fetchone()[0]
    return now


class Launcher(RepositoryModel):
    """What a schedule and a trigger have in common. For a trigger, the cron line gives its deadlines."""

    job_name = models.CharField(max_length=100)
    name = models.CharField(max_length=100, blank=True)
    cron = models.CharField(max_length=200, blank=True)
    time_zone = models.CharField(max_length=100)
    values = models.JSONField(default=dict, help_text="As given, with secrets sealed. If declared, only for showing.")
    next_at = models.DateTimeField(null=True, blank=True, help_text="The first time that has not been dealt with.")
    paused = models.BooleanField(default=False)
    switched_by = models.CharField(max_length=200, blank=True, help_text="Who paused or resumed it, over its code.")
    declared = models.BooleanField(default=False, help_text="It stands in the job's code.")
    keeper = models.CharField(max_length=300, blank=True, help_text="The scheduler whose code it follows.")
    retired_at = models.DateTimeField(null=True, blank=True, help_text="When it was found to be gone from the code.")
    version = models.PositiveIntegerField(default=1, help_text="Goes up with each change of its settings.")

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.job_name} ({self.name})" if self.name else self.job_name

    @cached_property
    def times(self) -> Cron:
        return Cron(self.cron, self.time_zone)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    def upcoming(self, count: int = 3) -> list[datetime]:
        return [self.next_at, *islice(self.times.after(self.next_at), count - 1)] if self.next_at else []

    def begin_at(self, now: datetime) -> None:
        """Go on from now. Times that were due before have to be recorded first."""
        vars(self).pop("times", None)
        self.next_at = self.times.next_after(now) if self.cron and not self.paused else None


class StoredSchedule(Launcher):
    catch_up = models.BooleanField(default=False)
    overlap = models.BooleanField(default=False)
    author = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="Who last saved it. It launches with this user's permissions.",
    )
    trusted = models.BooleanField(default=False, help_text="Code on the server made it, so it needs no author.")

    class Meta:
        default_permissions = ()
        verbose_name = "schedule"
        constraints = (
            models.UniqueConstraint(
                fields=["job_name", "name"], condition=Q(declared=True), name="batch_a_schedule_is_declared_once"
            ),
        )


class StoredTrigger(Launcher):
    pattern = models.TextField()
    archive = models.TextField(blank=True)
    settle = models.FloatField()
    file_arrived = models.BooleanField(default=False, help_text="A file has come for the next deadline.")
    last_sha256 = models.CharField(max_length=64, blank=True, help_text="Of the last file loaded. It outlives pruning.")

    class Meta:
        default_permissions = ()
        verbose_name = "trigger"
        constraints = (models.UniqueConstraint(fields=["job_name", "name"], name="batch_a_trigger_is_declared_once"),)


class SettingChange(RepositoryModel):
    """What one setting of a schedule or a trigger was before a version. It lets two people's changes be merged."""

    schedule = models.ForeignKey(StoredSchedule, models.CASCADE, null=True, blank=True, related_name="changes")
    trigger = models.ForeignKey(StoredTrigger, models.CASCADE, null=True, blank=True, related_name="changes")
    version = models.PositiveIntegerField()
    field = AnyTextField(help_text="Such as cron, or values.day.")
    before = AnyTextField(blank=True, help_text="As text. A secret is masked.")
    by = models.CharField(max_length=200)
    at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.by} changed {self.field}"


class WatchedFile(RepositoryModel):
    """A file that a trigger has seen. The row outlives the file, so that a folder that is away for a time and comes
    back is not loaded again."""

    class State(models.TextChoices):
        WAITING = "waiting"
        TAKEN = "taken", "To be archived"
        DONE = "done"

    trigger = models.ForeignKey(StoredTrigger, models.CASCADE, related_name="files", db_index=False)
    path = models.BinaryField(help_text="A file's name need not be text.")
    size = models.BigIntegerField()
    modified_ns = models.BigIntegerField()
    changed_ns = models.BigIntegerField()
    arrived_at = models.DateTimeField(db_default=Now(), help_text="When its size or its date last changed.")
    unchanged_since = models.DateTimeField()
    state = models.CharField(max_length=7, choices=State, default=State.WAITING)
    sha256 = models.CharField(max_length=64, blank=True, help_text="Of what was taken, while that may still be there.")

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["trigger", "path"], name="batch_a_file_is_watched_once"),)

    def __str__(self) -> str:
        return bytes(self.path).decode(errors="backslashreplace")


class Firing(RepositoryModel):
    """One of a schedule's times, a file that came to a trigger, or a deadline by which none did.

    Many times in a row that launched nothing are one row, a series. Each gets a row of its own when it is run.
    """

    class Outcome(models.TextChoices):
        LAUNCHED = "launched"
        PASSED_OVER = "passed_over", "Passed over"
        MISSED = "missed"
        REFUSED = "refused"
        WAITING = "waiting", "Waiting to run"

    schedule = models.ForeignKey(
        StoredSchedule, models.CASCADE, null=True, blank=True, related_name="firings", db_index=False
    )
    trigger = models.ForeignKey(
        StoredTrigger, models.CASCADE, null=True, blank=True, related_name="firings", db_index=False
    )
    job_name = models.CharField(max_length=100)
    due_at = models.DateTimeField()
    times = models.PositiveIntegerField(default=1, help_text="How many times it stands for. due_at is the first.")
    last_due_at = models.DateTimeField(null=True, blank=True, help_text="Of a series.")
    cron = models.CharField(max_length=200, blank=True, help_text="Of a series: the line that gives its times.")
    time_zone = models.CharField(max_length=100, blank=True, help_text="Of that line.")
    requested_by = models.CharField(max_length=200, blank=True, help_text="Who asked for a waiting one to be run.")
    file = models.ForeignKey(WatchedFile, models.SET_NULL, null=True, blank=True, related_name="firings")
    file_name = AnyTextField(blank=True)
    outcome = models.CharField(max_length=11, choices=Outcome)
    reason = AnyTextField(blank=True, help_text="Holds no record values.")
    detail = AnyTextField(blank=True, help_text="The refusal in full, which may quote a file.")
    execution = models.ForeignKey(JobExecution, models.SET_NULL, null=True, blank=True, related_name="firings")
    needs_attention = models.BooleanField(default=False)
    reviewed = models.BooleanField(default=False, help_text="Any alert for it has been raised.")
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["schedule", "due_at"], name="batch_one_firing_per_time"),)
        indexes = (
            models.Index(fields=["schedule", "-id"], name="batch_firings_by_schedule"),
            models.Index(fields=["trigger", "-id"], name="batch_firings_by_trigger"),
            models.Index(fields=["-id"], condition=Q(needs_attention=True), name="batch_firings_to_attend"),
            models.Index(fields=["id"], condition=Q(reviewed=False), name="batch_firings_to_review"),
            models.Index(fields=["schedule", "due_at"], condition=Q(outcome="waiting"), name="batch_firings_waiting"),
        )

    def __str__(self) -> str:
        return f"{self.launcher} at {self.due_at:%Y-%m-%d %H:%M:%S %Z}"

    @property
    def launcher(self) -> Launcher:
        launcher = self.schedule or self.trigger
        assert launcher is not None  # noqa: S101
        return launcher

    @property
    def trouble(self) -> str:
        """Why it needs attention, in a few words."""
        if self.schedule_id:
            runs = f"{self.times:,} runs were" if self.times > 1 else "a run was"
            return f"{runs} {self.get_outcome_display().lower()}"
        words = {"missed": "the file has not come", "refused": "a file was refused"}
        return words.get(self.outcome, "a file was not archived")

    @property
    def can_be_retried(self) -> bool:
        if self.trigger_id:
            return self.outcome == self.Outcome.REFUSED and self.file_id is not None and self.needs_attention
        has_known_times = self.times == 1 or bool(self.cron)
        return self.outcome not in (self.Outcome.LAUNCHED, self.Outcome.WAITING) and has_known_times
