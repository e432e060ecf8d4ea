import django.db.models.deletion
from django.db import migrations, models

import jobs.models.text


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0005_write_method_and_key_pages"),
    ]

    operations = [
        migrations.AddField(
            model_name="stepexecution",
            name="columns",
            field=models.JSONField(
                blank=True, help_text="Once completed, the fields that all its files filled.", null=True
            ),
        ),
        migrations.CreateModel(
            name="FileReading",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step", models.CharField(max_length=200)),
                ("partition_number", models.PositiveIntegerField()),
                ("number", models.PositiveIntegerField(help_text="The file's place among those of its reader.")),
                ("sheet", jobs.models.text.AnyTextField(blank=True)),
                ("report", jobs.models.text.RecordField(help_text="The reader's FileReport.")),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="file_readings",
                        to="batch.jobinstance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("instance", "step", "partition_number", "number", "sheet"),
                        name="batch_one_reading_per_file",
                    )
                ],
            },
        ),
    ]
