"""Tables for the tests of writers and database readers."""

import uuid

from django.core.validators import MaxValueValidator, RegexValidator
from django.db import models
from django.db.models.functions import Lower


class Vendor(models.Model):
    code = models.CharField(max_length=8, unique=True)
    name = models.CharField(max_length=20, default="")

    class Meta:
        ordering = ["-name"]


class Article(models.Model):
    code = models.CharField(max_length=8, unique=True)
    name = models.CharField(max_length=20)
    price = models.DecimalField(max_digits=6, decimal_places=2, default=0)
    stock = models.SmallIntegerField(null=True)
    vendor = models.ForeignKey(Vendor, models.CASCADE, null=True)
    notes = models.JSONField(default=dict)
    created = models.DateTimeField(auto_now_add=True)
    changed = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(price__gte=0), name="article_price_not_negative")]


class Reversed(models.CharField):
    def get_prep_value(self, value):
        return value and value[::-1]


class Initial(models.CharField):
    def pre_save(self, instance, add):
        return instance.text[:1]


class Specimen(models.Model):
    """A field of every kind."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    text = models.TextField()
    label = models.CharField(max_length=10, default="none")
    number = models.IntegerField(db_default=7)
    double = models.GeneratedField(
        expression=models.F("number") * 2, output_field=models.IntegerField(), db_persist=True
    )
    ratio = models.FloatField(null=True)
    amount = models.DecimalField(max_digits=30, decimal_places=4, null=True)
    flag = models.BooleanField(default=False)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    clock = models.TimeField(null=True)
    span = models.DurationField(null=True)
    data = models.JSONField(null=True)
    blob = models.BinaryField(null=True)
    address = models.GenericIPAddressField(null=True)
    file = models.FileField()
    mirrored = Reversed(max_length=10)
    initial = Initial(max_length=1)


class Member(models.Model):
    email = models.EmailField()
    level = models.CharField(max_length=1, choices={"a": "First", "b": "Second"}, default="a")
    age = models.IntegerField(null=True, validators=[MaxValueValidator(150)])
    zip = models.CharField(max_length=5, validators=[RegexValidator(r"^\d+$")])
    active = models.BooleanField(default=True)
    sponsor = models.ForeignKey("self", models.CASCADE, null=True)

    class Meta:
        constraints = [models.UniqueConstraint(Lower("email"), condition=models.Q(active=True), name="member_email")]


class Entry(models.Model):
    """Has no unique key, so a record that was written twice shows."""

    number = models.IntegerField()
    text = models.TextField()


class Seat(models.Model):
    pk = models.CompositePrimaryKey("row", "place")
    row = models.IntegerField()
    place = models.IntegerField()
    taken = models.BooleanField(default=False)


class Dated(models.Model):
    day = models.DateField(null=True)
    at = models.DateTimeField(null=True)

    class Meta:
        db_table = "dated"
