import django.db.models.deletion
from django.db import migrations, models

import jobs.models.text


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0004_fill_order_and_specs"),
    ]

    operations = [
        migrations.RunSQL(
            "UPDATE batch_skippedrecord SET note = 'It was filtered out.' "
            "WHERE state = 'repaired' AND note = 'The processor filtered it out.'",
            migrations.RunSQL.noop,
        ),
        migrations.AddField(
            model_name="stepexecution",
            name="write_method",
            field=jobs.models.text.AnyTextField(blank=True, db_default="", help_text="How its writer writes, and why."),
        ),
        migrations.CreateModel(
            name="KeyPage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step", models.TextField(help_text="With its partition's number.")),
                ("list_id", models.UUIDField()),
                ("end", models.BigIntegerField(help_text="The position after its last key.")),
                ("keys", models.TextField(help_text="One on each line.")),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="batch.jobinstance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("instance", "list_id", "end"), name="batch_key_pages")],
            },
        ),
    ]
