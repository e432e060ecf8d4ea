import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0002_stuck_workers"),
    ]

    operations = [
        migrations.CreateModel(
            name="RecordLayout",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_name", models.CharField(max_length=100)),
                ("digest", models.CharField(max_length=64)),
                ("fields", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveIndex(
            model_name="outputpart",
            name="batch_parts_by_step",
        ),
        migrations.RemoveIndex(
            model_name="stepexecution",
            name="batch_partitions",
        ),
        migrations.RenameField(model_name="jobinstance", old_name="forced", new_name="may_reload"),
        migrations.RenameField(model_name="jobexecution", old_name="waived", new_name="waived_expectations"),
        migrations.AddField(
            model_name="failure",
            name="conflict",
            field=models.CharField(blank=True, help_text="The code of the conflict that holds the run.", max_length=30),
        ),
        migrations.AddField(
            model_name="jobexecution",
            name="starts_after",
            field=models.BigIntegerField(blank=True, help_text="An execution that has to end first.", null=True),
        ),
        migrations.AlterField(
            model_name="jobexecution",
            name="waived_expectations",
            field=models.JSONField(default=list, help_text="The steps whose short input was accepted."),
        ),
        migrations.AddField(
            model_name="jobinstance",
            name="due_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                help_text="Its place among the job's runs, after order_value.",
            ),
        ),
        migrations.AlterField(
            model_name="jobinstance",
            name="may_reload",
            field=models.BooleanField(default=False, help_text="It may load records that are loaded already."),
        ),
        migrations.AddField(
            model_name="jobinstance",
            name="order_value",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="jobinstance",
            name="ordered_by",
            field=models.CharField(blank=True, help_text="The parameter that gave order_value.", max_length=200),
        ),
        migrations.AddField(
            model_name="jobinstance",
            name="value_hashes",
            field=models.JSONField(
                blank=True, help_text="A list of hashes for each identifying value, as it was at launch.", null=True
            ),
        ),
        migrations.AddField(
            model_name="outputpart",
            name="records",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="outputpart",
            name="sha256",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="outputpart",
            name="size",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="has_turn",
            field=models.BooleanField(default=False, help_text="No earlier run stands in its way any more."),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="ordered",
            field=models.BooleanField(
                default=False, help_text="It may change existing rows, so runs take it in order."
            ),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="partition_skips",
            field=models.BigIntegerField(default=0, help_text="How much of the skip limit its partitions used."),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="partitions_live",
            field=models.IntegerField(default=0, help_text="Kept up as they end, so that none has to count them."),
        ),
        migrations.AddIndex(
            model_name="stepexecution",
            index=models.Index(
                condition=models.Q(("status", "QUEUED")), fields=["sent_at", "id"], name="batch_queued_steps"
            ),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="spec",
            field=models.JSONField(
                blank=True, help_text="The source and target that the checkpoint belongs to.", null=True
            ),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="superseded",
            field=models.BooleanField(default=False, help_text="What it wrote is to be written again, from the start."),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="waits_for",
            field=models.BigIntegerField(blank=True, help_text="The execution that it is waiting for.", null=True),
        ),
        migrations.AddField(
            model_name="jobexecution",
            name="waived",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                default=list,
                help_text="The codes of the conflicts that were waived.",
                size=None,
            ),
        ),
        migrations.AlterField(
            model_name="jobinstance",
            name="identity",
            field=models.CharField(help_text="A hash of the identifying values that are not defaults.", max_length=64),
        ),
        migrations.AlterField(
            model_name="outputpart",
            name="summary",
            field=models.JSONField(blank=True, help_text="Its writer's note. None if the job appended it.", null=True),
        ),
        migrations.AddIndex(
            model_name="jobinstance",
            index=django.contrib.postgres.indexes.GinIndex(
                fields=["value_hashes"], name="batch_instances_by_value", opclasses=["jsonb_path_ops"]
            ),
        ),
        migrations.AddIndex(
            model_name="jobinstance",
            index=models.Index(
                fields=["job_name", "ordered_by", "order_value", "due_at"], name="batch_instances_in_order"
            ),
        ),
        migrations.AddIndex(
            model_name="outputpart",
            index=models.Index(fields=["instance", "step", "partition_number"], name="batch_parts_by_step"),
        ),
        migrations.AddIndex(
            model_name="stepexecution",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "status", "partition_number"],
                name="batch_partitions",
            ),
        ),
        migrations.AddIndex(
            model_name="stepexecution",
            index=models.Index(condition=models.Q(("parent", None)), fields=["execution"], name="batch_whole_steps"),
        ),
        migrations.AddIndex(
            model_name="stepexecution",
            index=models.Index(
                condition=models.Q(("waits_for__isnull", False)), fields=["waits_for"], name="batch_waiting_steps"
            ),
        ),
        migrations.AddIndex(
            model_name="recordlayout",
            index=models.Index(fields=["job_name", "digest"], name="batch_layouts_by_job"),
        ),
        migrations.AddField(
            model_name="jobinstance",
            name="repeats",
            field=models.BigIntegerField(blank=True, help_text="The instance whose writes it makes again.", null=True),
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="looks_up",
            field=models.BooleanField(default=False, help_text="Its processor has used the database."),
        ),
        migrations.AddField(
            model_name="watchedfile",
            name="arrived_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                help_text="When its size or its date last changed.",
            ),
        ),
        migrations.CreateModel(
            name="FileCopy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step", models.CharField(max_length=200)),
                ("origin", models.CharField(help_text="A hash of the path that it was read from.", max_length=64)),
                ("entry", models.JSONField(help_text="Its name, size, hash and path in storage.")),
                (
                    "taken_in",
                    models.BigIntegerField(blank=True, help_text="The last execution to look at that path.", null=True),
                ),
                (
                    "is_repeated",
                    models.BooleanField(default=False, help_text="What was written from it is to be written again."),
                ),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="file_copies",
                        to="batch.jobinstance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("instance", "step", "origin"), name="batch_one_copy_per_path")
                ],
            },
        ),
    ]
