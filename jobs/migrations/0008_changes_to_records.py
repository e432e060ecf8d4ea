import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import jobs.models.text


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0007_alerts_and_schedules"),
    ]

    operations = [
        migrations.AddField(
            model_name="failure",
            name="note_version",
            field=models.PositiveIntegerField(db_default=0, help_text="Grows with each new note on its cause."),
        ),
        migrations.AddField(
            model_name="skippedrecord",
            name="version",
            field=models.BigIntegerField(db_default=0, help_text="The id of the last change to it."),
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("edit", "Edited a record"),
                            ("set_field", "Set a field"),
                            ("upload", "Uploaded corrections"),
                            ("restart", "Restarted with a corrected file"),
                            ("take_back", "Took a change back"),
                            ("accept", "Used values that had been left out"),
                            ("reopen", "Reopened records"),
                        ],
                        max_length=10,
                    ),
                ),
                ("by", models.CharField(max_length=200)),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("records", models.PositiveBigIntegerField(default=0, help_text="How many it changed.")),
                ("collided", models.PositiveBigIntegerField(default=0)),
                ("lookalikes", models.PositiveBigIntegerField(default=0)),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="batch.jobinstance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="CellChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "outcome",
                    models.CharField(
                        choices=[("applied", "Applied"), ("collided", "Collided"), ("lookalike", "Lookalike")],
                        max_length=9,
                    ),
                ),
                ("field", jobs.models.text.CellField()),
                (
                    "old",
                    jobs.models.text.CellField(
                        blank=True, help_text="What its author saw. Null if the record had no such field.", null=True
                    ),
                ),
                ("new", jobs.models.text.CellField(blank=True, null=True)),
                (
                    "record",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="batch.skippedrecord",
                    ),
                ),
                (
                    "change",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cells",
                        to="batch.change",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["instance", "id"], name="batch_changes_by_instance"),
        ),
        migrations.AddIndex(
            model_name="cellchange",
            index=models.Index(fields=["change", "outcome", "id"], name="batch_cells_by_change"),
        ),
        migrations.AddIndex(
            model_name="cellchange",
            index=models.Index(fields=["record", "change"], name="batch_cells_by_record"),
        ),
    ]
