"""A step execution's fields, by what they serve. They share a row, so that one statement commits a chunk."""

from django.db import models

from jobs.models.text import AnyTextField


class ClaimFields(models.Model):
    """Which worker has the step, and what it is asked to do."""

    class Request(models.TextChoices):
        STOP = "stop"
        DRAIN = "drain", "Hand over to another worker"

    queue = models.CharField(max_length=200, blank=True)
    sent_at = models.DateTimeField(null=True, blank=True)
    token = models.UUIDField(null=True, blank=True, help_text="Only its holder may commit.")
    lease_expires_at = models.DateTimeField(null=True, blank=True)
    worker = models.CharField(max_length=300, blank=True)
    request = models.CharField(max_length=5, choices=Request, blank=True, help_text="Heeded at the end of a chunk.")
    takeovers = models.PositiveIntegerField(default=0, help_text="Workers lost since the last committed chunk.")

    class Meta:
        abstract = True


class CountFields(models.Model):
    """What became of its records, and how long that took. They include the earlier attempts'."""

    read = models.BigIntegerField(default=0)
    written = models.BigIntegerField(default=0)
    filtered = models.BigIntegerField(default=0)
    skipped = models.BigIntegerField(default=0)
    chunks = models.BigIntegerField(default=0)
    skipped_chunks = models.BigIntegerField(default=0)
    rollbacks = models.PositiveIntegerField(default=0)
    retries = models.PositiveIntegerField(default=0)
    read_before = models.BigIntegerField(default=0, help_text="What earlier attempts had read.")
    read_pending = models.BigIntegerField(default=0, help_text="What an atomic step has read and not yet committed.")
    read_seconds = models.FloatField(default=0)
    process_seconds = models.FloatField(default=0)
    write_seconds = models.FloatField(default=0)

    class Meta:
        abstract = True


class CheckpointFields(models.Model):
    """Where a restart goes on."""

    checkpoint = models.JSONField(null=True, blank=True)
    spec = models.JSONField(null=True, blank=True, help_text="The source and target that the checkpoint belongs to.")
    context = models.JSONField(default=dict, help_text="The values that this step set.")
    chosen_exit_code = AnyTextField(blank=True, help_text="What the step has set so far, for when it completes.")
    progress = models.FloatField(null=True, blank=True)
    source = AnyTextField(blank=True, help_text="The file at the checkpoint.")
    next_line = models.BigIntegerField(null=True, blank=True)
    columns = models.JSONField(null=True, blank=True, help_text="Once completed, the fields that all its files filled.")

    class Meta:
        abstract = True


class PartitionFields(models.Model):
    """For a step that is split, and for its partitions."""

    partition_number = models.PositiveIntegerField(default=0, help_text="From 1. 0 for the step itself.")
    partition = models.JSONField(null=True, blank=True, help_text="Its entry in the plan, or a listener's arguments.")
    partition_label = AnyTextField(blank=True)
    partition_count = models.PositiveIntegerField(null=True, blank=True, help_text="Set once the plan is stored.")
    fanned_out = models.BooleanField(default=False, help_text="This attempt has let its partitions run.")
    partitions_done = models.PositiveIntegerField(default=0)
    partitions_live = models.IntegerField(default=0, help_text="Kept up as they end, so that none has to count them.")
    partition_skips = models.BigIntegerField(default=0, help_text="How much of the skip limit its partitions used.")

    class Meta:
        abstract = True


class EffectFields(models.Model):
    """What its work does, which tells whether it may be done again."""

    exactly_once = models.BooleanField(default=True, help_text="Cleared before anything is done that may repeat.")
    appends = models.BooleanField(default=False)
    updates = models.BooleanField(default=False, help_text="Its writer changes existing rows.")
    looks_up = models.BooleanField(default=False, help_text="Its processor has used the database.")
    write_method = AnyTextField(blank=True, db_default="", help_text="How its writer writes, and why.")

    class Meta:
        abstract = True


class OrderFields(models.Model):
    """Its place among the same steps of the job's other runs."""

    ordered = models.BooleanField(default=False, help_text="It may change existing rows, so runs take it in order.")
    has_turn = models.BooleanField(default=False, help_text="No earlier run stands in its way any more.")
    waits_for = models.BigIntegerField(null=True, blank=True, help_text="The execution that it is waiting for.")

    class Meta:
        abstract = True
