"""Records that were set aside, and running totals of them by cause."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from django.db import connection, models
from django.db.models import F, Func, Q, Value
from django.db.models.functions import Now

from jobs.definition.errors import place
from jobs.definition.runtime import Skipped
from jobs.models.base import RepositoryModel, RepositoryQuerySet
from jobs.models.executions import JobExecution, JobInstance
from jobs.models.status import Phase
from jobs.models.steps import StepExecution
from jobs.models.text import AnyTextField, RecordField, record_text
from jobs.records import WHOLE_TEXT
from jobs.records.sizes import in_batches

RECORDS_AT_ONCE = 2_000


class SkipCause(RepositoryModel):
    """How many of a step's records were skipped for one reason, by state, so that no page has to count them."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="skip_causes", db_index=False)
    step = models.CharField(max_length=200)
    text = AnyTextField(help_text="Holds no record values.")
    field = AnyTextField(blank=True)
    open = models.PositiveBigIntegerField(default=0)
    repaired = models.PositiveBigIntegerField(default=0)
    dismissed = models.PositiveBigIntegerField(default=0)

    job_name_lookup = "instance__job_name"

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["instance", "step", "text", "field"], name="batch_one_cause"),)
        indexes = (
            models.Index(fields=["-instance"], include=["open"], condition=Q(open__gt=0), name="batch_open_causes"),
        )

    def __str__(self) -> str:
        return str(self.text)

    @classmethod
    def tally(cls, changes: Mapping[int, int], *, into: str, out_of: str = "") -> None:
        """Add records to a state's total, by cause. The fixed order keeps two callers from deadlocking."""
        for cause, number in sorted(changes.items()):
            totals = {into: F(into) + number} if into else {}
            if out_of:
                totals[out_of] = F(out_of) - number
            cls.objects.filter(pk=cause).update(**totals)


class _IsAmong(Func):
    template = "%(expressions)s::bigint[])"
    arg_joiner = " = ANY("
    output_field = models.BooleanField()


class _StoredSize(Func):
    """The server knows a text's length without fetching it."""

    template = "coalesce(octet_length(%(expressions)s), 0)"
    output_field = models.IntegerField()


class SkipRow(NamedTuple):
    id: int
    cause: int
    version: int
    skipped: Skipped


class SkipQuerySet(RepositoryQuerySet["SkippedRecord"]):
    def open(self) -> "SkipQuerySet":
        return self.filter(state=SkippedRecord.State.OPEN)

    def close(self, state: str, **changes: Any) -> int:
        """Mark the open ones repaired or dismissed, and return how many those were. Call it in a transaction."""
        return self._move(SkippedRecord.State.OPEN, state, closed_at=Now(), **changes)

    def reopen(self, state: str, **changes: Any) -> int:
        """Open again those that are in this state, and return how many those were. Call it in a transaction."""
        return self._move(state, SkippedRecord.State.OPEN, closed_at=None, closed_by="", note="", **changes)

    def among(self, ids: Iterable[int]) -> "SkipQuerySet":
        """As `pk__in`, but with one parameter. The ORM takes longer to list many ids than the server to find them."""
        array = "{" + ",".join(map(str, ids)) + "}"
        return self.filter(_IsAmong(F("pk"), Value(array)))

    def having(self, field: str) -> "SkipQuerySet":
        """Those that have this field, or are at fault for lacking it. Inside a value, JSON would escape the quotes."""
        unsplit = Q(edits=None, fields__startswith=f'{{"{WHOLE_TEXT}": ') | Q(edits__startswith=f'{{"{WHOLE_TEXT}": ')
        keys = [f"{start}{record_text(field)}: " for start in ("{", ", ")]
        named = (Q(**{f"{column}__contains": key}) for column in ("fields", "edits") for key in keys)
        return self.filter(Q(*named, field=field, _connector=Q.OR)).exclude(unsplit)

    def sizes(self) -> "models.QuerySet[SkippedRecord, tuple[int, int]]":
        """Each record's id and its bytes, in order."""
        return self.order_by("id").values_list("id", _StoredSize("fields") + _StoredSize("edits"))

    def id_pages(self, most: int) -> Iterator[Sequence[int]]:
        """The ids are listed once. Paging by key would depend on statistics, which a fresh mass of skips lacks."""
        return in_id_pages(self.sizes(), most)

    def page_length(self, most: int, *, after: int | None = None, before: int | None = None) -> int:
        """How many records a page beside this id may hold: `most`, unless they are very large."""
        sizes = self.sizes()
        near = sizes.filter(pk__gt=after or 0) if before is None else sizes.filter(pk__lt=before).reverse()
        return len(next(in_id_pages(near[:most], most), range(most)))

    def each_skipped(self) -> Iterator[Skipped]:
        for ids in self.id_pages(RECORDS_AT_ONCE):
            yield from (row.skipped for row in SkippedRecord.objects.among(ids).as_skipped())

    def as_skipped(self) -> list[SkipRow]:
        """In order. Model instances take longer to make."""
        columns = ("source", "line", "fields", "phase", "field", "message", "key", "edits")
        rows = self.order_by("id").values_list("id", "cause", "version", *columns)
        return [SkipRow(row[0], row[1], row[2], Skipped(*row[3:])) for row in rows]

    def _move(self, old: str, new: str, **changes: Any) -> int:
        locked = self.filter(state=old).order_by("id").select_for_update(no_key=True, of=["self"])
        causes = dict(locked.values_list("id", "cause"))
        SkippedRecord.objects.among(causes).update(state=new, **changes)
        SkipCause.tally(Counter(causes.values()), into=new, out_of=old)
        return len(causes)


def in_id_pages(sizes: Iterable[tuple[int, int]], most: int) -> Iterator[Sequence[int]]:
    """From ids with their records' bytes, pages that are bounded by both count and bytes."""
    return ([pk for pk, _ in page] for page in in_batches(sizes, most, itemgetter(1)))


class SkippedRecord(RepositoryModel):
    class State(models.TextChoices):
        OPEN = "open"
        REPAIRED = "repaired"
        DISMISSED = "dismissed"

    class ReplayOutcome(models.TextChoices):
        WRITTEN = "written"
        FILTERED = "filtered"
        REFUSED = "refused"
        OVERTAKEN = "overtaken", "Held back for a later record with its key"

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="skips", db_index=False)
    step = models.ForeignKey(StepExecution, models.CASCADE, related_name="skips", db_index=False)
    cause = models.ForeignKey(SkipCause, models.CASCADE, related_name="records", db_index=False)
    chunk = models.BigIntegerField()
    whole_chunk = models.BooleanField(default=False, help_text="Its whole chunk was set aside.")
    is_sound = models.BooleanField(db_default=False, help_text="It was only set aside with its chunk.")
    position = models.BigIntegerField(help_text="Among the records that its step or partition read, from 0.")
    key = AnyTextField()
    source = AnyTextField(blank=True)
    line = models.BigIntegerField(null=True, blank=True)
    phase = models.CharField(max_length=10, choices=Phase)
    field = AnyTextField(blank=True)
    message = AnyTextField()
    fields = RecordField(help_text="As it was read. This never changes.")
    edits = RecordField(null=True, blank=True, help_text="The fields that were corrected.")
    version = models.BigIntegerField(db_default=0, help_text="The id of the last change to it.")
    state = models.CharField(max_length=9, choices=State, default=State.OPEN)
    replay = models.ForeignKey(
        JobExecution,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="replayed",
        db_index=False,
        help_text="The first attempt of the last replay that it was chosen for.",
    )
    replay_outcome = models.CharField(max_length=9, choices=ReplayOutcome, blank=True, db_default="")
    closed_at = models.DateTimeField(null=True, blank=True)
    closed_by = models.CharField(max_length=200, blank=True)
    note = AnyTextField(blank=True)

    job_name_lookup = "instance__job_name"
    objects = SkipQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["instance", "state", "id"], name="batch_skips_by_state"),
            models.Index(fields=["cause", "state", "id"], name="batch_skips_by_cause"),
            models.Index(fields=["step", "chunk"], name="batch_skips_by_chunk"),
            models.Index(fields=["replay", "id"], condition=Q(replay__isnull=False), name="batch_skips_by_replay"),
            models.Index(fields=["cause", "state", "id"], condition=Q(edits__isnull=False), name="batch_skips_edited"),
        )

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    @property
    def place(self) -> str:
        return place(self.source, self.line)

    @classmethod
    def save_each(cls, records: Sequence["SkippedRecord"], names: Sequence[str]) -> None:
        """As `bulk_update`, whose CASE for each row is many times slower."""
        fields = [field for field in cls._meta.concrete_fields if field.primary_key or field.name in names]
        columns = [f'"{field.column}"' for field in fields]
        arrays = ", ".join(f"%s::{field.rel_db_type(connection)}[]" for field in fields)
        changes = ", ".join(f"{column} = new.{column}" for column in columns[1:])
        with connection.cursor() as cursor:
            cursor.execute(
                f"UPDATE batch_skippedrecord old SET {changes}"  # noqa: S608
                f" FROM unnest({arrays}) new ({', '.join(columns)}) WHERE old.id = new.id",
                [[field.get_prep_value(getattr(record, field.attname)) for record in records] for field in fields],
            )

    def as_skipped(self) -> Skipped:
        return Skipped(self.source, self.line, self.fields, self.phase, self.field, self.message, self.key, self.edits)
