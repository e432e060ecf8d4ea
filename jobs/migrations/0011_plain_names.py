from django.contrib.postgres.indexes import GinIndex
from django.db import migrations, models
from django.db.models import Q


class Migration(migrations.Migration):
    dependencies = [("batch", "0010_kinds_and_outcomes")]

    operations = [
        migrations.RenameModel("Answer", "IdempotentResponse"),
        migrations.RenameField("alert", "told", "notified_count"),
        migrations.RenameField("alert", "told_at", "notified_at"),
        migrations.RenameField("jobexecution", "series", "replay_number"),
        migrations.RenameField("jobexecution", "terms", "search_terms"),
        migrations.RenameField("jobinstance", "family", "non_file_identity"),
        migrations.RenameField("outputpart", "series", "replay_number"),
        migrations.RenameField("storedtrigger", "came", "file_arrived"),
        # PostgreSQL's indexes and constraints follow a renamed column, so none has to be built again.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint("jobexecution", "batch_attempts_are_numbered"),
                migrations.RemoveConstraint("jobexecution", "batch_only_replays_are_numbered"),
                migrations.RemoveIndex("jobexecution", "batch_executions_by_value"),
                migrations.RemoveIndex("jobinstance", "batch_open_instances"),
                migrations.AddIndex(
                    "jobexecution", GinIndex(fields=["search_terms"], name="batch_executions_by_value")
                ),
                migrations.AddIndex(
                    "jobinstance",
                    models.Index(
                        fields=["job_name", "non_file_identity"], condition=Q(outcome=""), name="batch_open_instances"
                    ),
                ),
                migrations.AddConstraint(
                    "jobexecution",
                    models.UniqueConstraint(
                        fields=["instance", "replay_number", "attempt"], name="batch_attempts_are_numbered"
                    ),
                ),
                migrations.AddConstraint(
                    "jobexecution",
                    models.CheckConstraint(
                        condition=Q(kind="run", replay_number=0) | Q(kind="replay", replay_number__gt=0),
                        name="batch_only_replays_are_numbered",
                    ),
                ),
            ]
        ),
    ]
