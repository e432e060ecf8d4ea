from django.db import models


class Entry(models.Model):
    number = models.IntegerField()
    name = models.TextField()
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    day = models.DateField()

    class Meta:
        abstract = True


class Source(Entry):
    """What the database readers read."""

    class Meta:
        db_table = "upgrade_source"


class Row(Entry):
    """What the loads append to, each under its label. Nothing is unique, so a record that is written twice shows."""

    label = models.TextField()

    class Meta:
        db_table = "upgrade_row"


class Price(Entry):
    number = models.IntegerField(unique=True)

    class Meta:
        db_table = "upgrade_price"
