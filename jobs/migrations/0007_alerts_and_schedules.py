"""Gives each alert's messages rows of their own, schedules and triggers a version, and each series its times."""

from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import Any

import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import jobs.models.text
from jobs.definition.cron import BadCron, Cron

FILL: list[Any] = [
    "SET CONSTRAINTS ALL IMMEDIATE",  # A table cannot be altered while checks of it are pending.
    r"""
    UPDATE batch_alert SET
        subject = coalesce(substring(page FROM '/(execution|schedule|trigger)s/\d+/$'), ''),
        subject_number = substring(page FROM '/(\d+)/$')::bigint
    """,
    # The deliveries of one message were made by one statement. An alert without any was told to no receiver.
    r"""
    INSERT INTO batch_alertmessage (alert_id, title, body, subject, subject_number, created_at)
    SELECT
        alert_id,
        title,
        regexp_replace(body, '\n\S*/$', ''),
        coalesce(substring(body FROM '/(execution|schedule|trigger)s/\d+/$'), ''),
        substring(body FROM '/(\d+)/$')::bigint,
        created_at
    FROM (
        SELECT DISTINCT alert_id, title, body, created_at FROM batch_delivery
        UNION ALL
        SELECT id, title, concat_ws(E'\n', body, nullif(page, '')), coalesce(told_at, first_at) FROM batch_alert
        WHERE NOT EXISTS (SELECT FROM batch_delivery WHERE alert_id = batch_alert.id)
    ) sent ORDER BY created_at, alert_id
    """,
    """
    UPDATE batch_delivery delivery
    SET message_id = message.id, is_last_failure = (error <> '' AND next_try_at IS NOT NULL)
    FROM batch_alertmessage message
    WHERE (message.alert_id, message.created_at) = (delivery.alert_id, delivery.created_at)
    """,
]


def date_series(apps: Any, schema_editor: Any) -> None:
    """Version 1 kept a series' last time only in a sentence. A cron line that ends there has not changed since."""
    firings = apps.get_model("batch", "Firing").objects.using(schema_editor.connection.alias)
    for firing in firings.filter(times__gt=1).select_related("schedule"):
        schedule = firing.schedule
        firing.reason, _, span = firing.reason.partition(" So it went ")
        ending = span.partition(", up to ")[2]
        with suppress(BadCron):
            cron = Cron(schedule.cron, schedule.time_zone)
            first, *_, last = islice(cron.after(firing.due_at - timedelta(seconds=1)), firing.times)
            if (first, f"{last.astimezone(cron.zone):%Y-%m-%d %H:%M %Z}.") == (firing.due_at, ending):
                firing.cron, firing.time_zone, firing.last_due_at = schedule.cron, schedule.time_zone, last
        if not firing.cron:
            firing.reason += f" The last was due {ending} They cannot be run, since the cron line has changed."
        firing.save()


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0006_file_readings"),
    ]

    operations = [
        migrations.CreateModel(
            name="AlertMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("title", jobs.models.text.AnyTextField()),
                ("body", jobs.models.text.AnyTextField()),
                (
                    "subject",
                    models.CharField(
                        blank=True,
                        choices=[("execution", "Execution"), ("schedule", "Schedule"), ("trigger", "Trigger")],
                        help_text="Its page says more.",
                        max_length=10,
                    ),
                ),
                ("subject_number", models.BigIntegerField(blank=True, null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SettingChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.PositiveIntegerField()),
                ("field", jobs.models.text.AnyTextField(help_text="Such as cron, or values.day.")),
                ("before", jobs.models.text.AnyTextField(blank=True, help_text="As text. A secret is masked.")),
                ("by", models.CharField(max_length=200)),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveIndex(
            model_name="delivery",
            name="batch_outbox",
        ),
        migrations.AddField(
            model_name="alert",
            name="subject",
            field=models.CharField(
                blank=True,
                choices=[("execution", "Execution"), ("schedule", "Schedule"), ("trigger", "Trigger")],
                help_text="Its page says more.",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="subject_number",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="delivery",
            name="address",
            field=models.PositiveSmallIntegerField(
                default=0, help_text="Counted from 1 in the receiver's URL. 0 until a scheduler has read the URL."
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="is_last_failure",
            field=models.BooleanField(default=False, help_text="It failed, and its address has taken none since."),
        ),
        migrations.AddField(
            model_name="firing",
            name="cron",
            field=models.CharField(blank=True, help_text="Of a series: the line that gives its times.", max_length=200),
        ),
        migrations.AddField(
            model_name="firing",
            name="last_due_at",
            field=models.DateTimeField(blank=True, help_text="Of a series.", null=True),
        ),
        migrations.AddField(
            model_name="firing",
            name="requested_by",
            field=models.CharField(blank=True, help_text="Who asked for a waiting one to be run.", max_length=200),
        ),
        migrations.AddField(
            model_name="firing",
            name="time_zone",
            field=models.CharField(blank=True, help_text="Of that line.", max_length=100),
        ),
        migrations.AddField(
            model_name="storedschedule",
            name="version",
            field=models.PositiveIntegerField(default=1, help_text="Goes up with each change of its settings."),
        ),
        migrations.AddField(
            model_name="storedtrigger",
            name="version",
            field=models.PositiveIntegerField(default=1, help_text="Goes up with each change of its settings."),
        ),
        migrations.AlterField(
            model_name="firing",
            name="outcome",
            field=models.CharField(
                choices=[
                    ("launched", "Launched"),
                    ("passed_over", "Passed over"),
                    ("missed", "Missed"),
                    ("refused", "Refused"),
                    ("waiting", "Waiting to run"),
                ],
                max_length=11,
            ),
        ),
        migrations.AlterField(
            model_name="firing",
            name="times",
            field=models.PositiveIntegerField(
                default=1, help_text="How many times it stands for. due_at is the first."
            ),
        ),
        migrations.AddIndex(
            model_name="firing",
            index=models.Index(
                condition=models.Q(("outcome", "waiting")), fields=["schedule", "due_at"], name="batch_firings_waiting"
            ),
        ),
        migrations.AddField(
            model_name="alertmessage",
            name="alert",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="messages", to="batch.alert"
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="message",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="deliveries",
                to="batch.alertmessage",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("next_try_at__isnull", False)),
                fields=["receiver", "address", "message"],
                name="batch_outbox",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("is_last_failure", True)), fields=["receiver"], name="batch_failing_receivers"
            ),
        ),
        migrations.AddField(
            model_name="settingchange",
            name="schedule",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="changes",
                to="batch.storedschedule",
            ),
        ),
        migrations.AddField(
            model_name="settingchange",
            name="trigger",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="changes",
                to="batch.storedtrigger",
            ),
        ),
        migrations.AddIndex(
            model_name="alertmessage",
            index=models.Index(fields=["alert", "id"], name="batch_messages_by_alert"),
        ),
        migrations.RunSQL(FILL),
        migrations.RunPython(date_series),
        migrations.AlterField(
            model_name="delivery",
            name="message",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="batch.alertmessage"
            ),
        ),
        migrations.RemoveField(
            model_name="alert",
            name="page",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="alert",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="body",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="created_at",
        ),
        migrations.RemoveField(
            model_name="delivery",
            name="title",
        ),
    ]
