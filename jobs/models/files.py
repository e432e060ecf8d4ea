"""Files in storage: inputs, outputs, and the parts of outputs in the making."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models.functions import Now

from jobs.models.base import RepositoryModel
from jobs.models.executions import JobExecution, JobInstance
from jobs.models.text import AnyTextField, RecordField


class StoredFile(RepositoryModel):
    name = AnyTextField()
    size = models.BigIntegerField()
    sha256 = models.CharField(max_length=64, db_index=True)
    path = models.TextField(unique=True)
    uploaded_by = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.name)


class Output(RepositoryModel):
    """A finished file. Until this row commits, nobody can see it."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="outputs", db_index=False)
    execution = models.ForeignKey(JobExecution, models.CASCADE, related_name="outputs")
    step = models.CharField(max_length=200)
    partition_number = models.PositiveIntegerField(default=0)
    name = AnyTextField()
    file = models.OneToOneField(StoredFile, models.PROTECT, related_name="output")
    out_of_date = models.BooleanField(default=False, help_text="An earlier step has written more since it was made.")

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["instance", "name"], name="batch_one_output_per_name"),)

    def __str__(self) -> str:
        return str(self.name)


class OutputPart(RepositoryModel):
    """One committed chunk's share of an output. A part without a path only says that its partition has the output."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="output_parts", db_index=False)
    replay_number = models.PositiveIntegerField()
    step = models.CharField(max_length=200)
    partition_number = models.PositiveIntegerField()
    name = AnyTextField()
    path = models.TextField(blank=True)
    size = models.BigIntegerField(null=True, blank=True)
    sha256 = models.CharField(max_length=64, blank=True)
    records = models.BigIntegerField(default=0)
    summary = models.JSONField(null=True, blank=True, help_text="Its writer's note. None if the job appended it.")

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["instance", "step", "partition_number"], name="batch_parts_by_step"),)

    def __str__(self) -> str:
        return f"part of {self.name}"


class FileCopy(RepositoryModel):
    """The stored copy of a file that a step reads from a worker's own disk. Its partitions share it."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="file_copies", db_index=False)
    step = models.CharField(max_length=200)
    origin = models.CharField(max_length=64, help_text="A hash of the path that it was read from.")
    entry = models.JSONField(help_text="Its name, size, hash and path in storage.")
    taken_in = models.BigIntegerField(null=True, blank=True, help_text="The last execution to look at that path.")
    is_repeated = models.BooleanField(default=False, help_text="What was written from it is to be written again.")

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["instance", "step", "origin"], name="batch_one_copy_per_path"),)

    def __str__(self) -> str:
        return str(self.entry["name"])


class LoadedFile(RepositoryModel):
    """The first records that an appending step committed from a file, by which a corrected copy is recognised."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="loaded_files")
    step = models.CharField(max_length=200)
    name = AnyTextField()
    record_hashes = ArrayField(models.BigIntegerField())

    class Meta:
        default_permissions = ()
        indexes = (GinIndex(fields=["record_hashes"], name="batch_loaded_records"),)

    def __str__(self) -> str:
        return str(self.name)


class RecordLayout(RepositoryModel):
    """The fields that a job's records had when some of its loaded files were hashed."""

    job_name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64)
    fields = ArrayField(models.TextField())

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["job_name", "digest"], name="batch_layouts_by_job"),)

    def __str__(self) -> str:
        return ", ".join(self.fields)


class FileReading(RepositoryModel):
    """How a step has read one file, or one sheet of it, over all its attempts."""

    instance = models.ForeignKey(JobInstance, models.CASCADE, related_name="file_readings", db_index=False)
    step = models.CharField(max_length=200)
    partition_number = models.PositiveIntegerField()
    number = models.PositiveIntegerField(help_text="The file's place among those of its reader.")
    sheet = AnyTextField(blank=True)
    report = RecordField(help_text="The reader's FileReport.")

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=["instance", "step", "partition_number", "number", "sheet"], name="batch_one_reading_per_file"
            ),
        )

    def __str__(self) -> str:
        return str(self.report["name"])
