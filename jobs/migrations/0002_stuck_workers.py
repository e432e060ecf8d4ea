from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batch", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="process",
            name="stalled_since",
            field=models.DateTimeField(
                blank=True, help_text="Since when steps have waited while it had a free slot and took none.", null=True
            ),
        ),
        migrations.AddField(
            model_name="process",
            name="database_error",
            field=models.TextField(
                blank=True,
                db_default="",
                default="",
                help_text="From a stalled worker: why it gets no more connections.",
            ),
        ),
    ]
