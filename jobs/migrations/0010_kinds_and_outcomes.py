from django.db import migrations, models

import jobs.models.text

FROM_EARLIER_COLUMNS = """
    SET CONSTRAINTS ALL IMMEDIATE;
    UPDATE batch_jobexecution SET kind = 'replay' WHERE series > 0;
    UPDATE batch_skippedrecord
    SET replay_outcome = CASE WHEN note = 'It was filtered out.' THEN 'filtered' ELSE 'written' END
    WHERE state = 'repaired';
    UPDATE batch_skippedrecord SET replay_outcome = 'overtaken'
    WHERE state <> 'repaired'
        AND cause_id IN (SELECT id FROM batch_skipcause WHERE text = 'A later record has its key');
    UPDATE batch_skippedrecord SET is_sound = true
    WHERE cause_id IN (SELECT id FROM batch_skipcause WHERE text = 'Set aside with its chunk');
    ANALYZE batch_jobexecution (kind);
"""


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0009_users_and_audit"),
    ]

    operations = [
        migrations.AddField(
            model_name="jobexecution",
            name="kind",
            field=models.CharField(
                choices=[("run", "Run"), ("replay", "Replay")], db_default="run", default="run", max_length=10
            ),
        ),
        migrations.AddField(
            model_name="skippedrecord",
            name="replay_outcome",
            field=models.CharField(
                blank=True,
                choices=[
                    ("written", "Written"),
                    ("filtered", "Filtered"),
                    ("refused", "Refused"),
                    ("overtaken", "Held back for a later record with its key"),
                ],
                db_default="",
                max_length=9,
            ),
        ),
        migrations.AddField(
            model_name="failure",
            name="read_option",
            field=jobs.models.text.AnyTextField(blank=True, db_default="", help_text="One that may cure it."),
        ),
        migrations.AddField(
            model_name="skippedrecord",
            name="is_sound",
            field=models.BooleanField(db_default=False, help_text="It was only set aside with its chunk."),
        ),
        migrations.RunSQL([FROM_EARLIER_COLUMNS], migrations.RunSQL.noop),
        migrations.AddConstraint(
            model_name="jobexecution",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("kind", "run"), ("series", 0)),
                    models.Q(("kind", "replay"), ("series__gt", 0)),
                    _connector="OR",
                ),
                name="batch_only_replays_are_numbered",
            ),
        ),
    ]
