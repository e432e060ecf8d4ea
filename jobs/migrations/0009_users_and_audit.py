from typing import Any

import django.db.models.functions.text
from django.db import migrations, models
from django.db.models import TextField, Value
from django.db.models.functions import Replace

ADMINISTER = "Can manage users, see the audit trail and everyone's tokens, and test alerts"
STORED_ADVICE = {"Failure": ("message", "advice"), "Firing": ("reason", "detail")}
WITHOUT_FLAGS = {
    "new instance (--new)": "new instance",
    "To load them again, use --new.": "To load them again, launch a new instance.",
    "you restart (--override)": "you restart",
    "replay it (--override)": "replay it",
    "override this (--override)": "override this",
}


def reword_advice(apps: Any, schema_editor: Any) -> None:
    """Version 1 stored advice that names the command line's flags. Pages and the API show it too."""
    for model, fields in STORED_ADVICE.items():
        rows = apps.get_model("batch", model).objects.using(schema_editor.connection.alias)
        for field in fields:
            reworded: Any = field
            for old, new in WITHOUT_FLAGS.items():
                reworded = Replace(reworded, Value(old), Value(new), output_field=TextField())
            rows.filter(**{f"{field}__regex": "--(new|override)"}).update(**{field: reworded})


def rename_permission(apps: Any, schema_editor: Any) -> None:
    permissions = apps.get_model("auth", "Permission").objects.using(schema_editor.connection.alias)
    permissions.filter(content_type__app_label="batch", codename="administer").update(name=ADMINISTER)


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0008_changes_to_records"),
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="jobexecution",
            options={
                "default_permissions": (),
                "permissions": (
                    ("view_runs", "Can see jobs and their executions"),
                    ("view_records", "Can see skipped records, files, previews and logs"),
                    ("operate", "Can launch, stop, restart, abandon and repair"),
                    ("administer", ADMINISTER),
                ),
            },
        ),
        migrations.RemoveIndex(
            model_name="auditentry",
            name="batch_audit_by_actor",
        ),
        migrations.RemoveIndex(
            model_name="jobexecution",
            name="batch_executions_by_launcher",
        ),
        migrations.AddField(
            model_name="apitoken",
            name="request_key",
            field=models.CharField(
                blank=True, db_default="", help_text="Makes a repeated request give only one token.", max_length=64
            ),
        ),
        migrations.AddField(
            model_name="auditentry",
            name="username",
            field=models.CharField(blank=True, db_default="", help_text="The user who was changed.", max_length=200),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(
                django.db.models.functions.text.Upper("actor"),
                models.OrderBy(models.F("id"), descending=True),
                name="batch_audit_by_actor",
            ),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(
                condition=models.Q(("username", ""), _negated=True),
                fields=["username", "-id"],
                name="batch_audit_by_user",
            ),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(fields=["at"], name="batch_audit_by_time"),
        ),
        migrations.AddIndex(
            model_name="jobexecution",
            index=models.Index(
                django.db.models.functions.text.Upper("launched_by"),
                models.OrderBy(models.F("id"), descending=True),
                name="batch_executions_by_launcher",
            ),
        ),
        migrations.AddConstraint(
            model_name="apitoken",
            constraint=models.UniqueConstraint(
                condition=models.Q(("request_key", ""), _negated=True),
                fields=("request_key",),
                name="batch_one_token_per_request",
            ),
        ),
        migrations.RunPython(reword_advice, migrations.RunPython.noop),
        migrations.RunPython(rename_permission, migrations.RunPython.noop),
    ]
