from django.db import models


class Row(models.Model):
    """No unique key, so that a record which is written twice shows."""

    number = models.IntegerField()
    text = models.CharField(max_length=20, default="")

    class Meta:
        constraints = (models.CheckConstraint(condition=models.Q(number__gte=0), name="row_number_is_not_negative"),)


class Owner(models.Model):
    id = models.IntegerField(primary_key=True)


class Pet(models.Model):
    number = models.IntegerField()
    owner = models.ForeignKey(Owner, models.CASCADE)


class Trace(models.Model):
    """What processors and listeners write."""

    text = models.TextField()
