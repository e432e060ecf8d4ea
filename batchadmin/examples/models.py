"""The tables that the example jobs fill."""

from django.db import models


class Person(models.Model):
    first_name = models.CharField(max_length=100)
    age = models.PositiveSmallIntegerField()
    email = models.EmailField()

    def __str__(self) -> str:
        return self.first_name


class Customer(models.Model):
    id = models.BigIntegerField(primary_key=True)
    first_name = models.CharField(max_length=100)
    last_name = models.CharField(max_length=100)
    email = models.CharField(max_length=254)
    gender = models.CharField(max_length=30, blank=True)
    contact_no = models.CharField(max_length=40, blank=True)
    country = models.CharField(max_length=100)
    dob = models.DateField()

    def __str__(self) -> str:
        return f"{self.first_name} {self.last_name}"


class Call(models.Model):
    subscriber = models.PositiveIntegerField()
    day = models.DateField(db_index=True)
    seconds = models.PositiveIntegerField()
    abroad = models.BooleanField()
    cost = models.DecimalField(max_digits=8, decimal_places=2, null=True, blank=True)

    def __str__(self) -> str:
        return f"call {self.pk}"


class Statement(models.Model):
    month = models.CharField(max_length=7)
    subscriber = models.PositiveIntegerField()
    calls = models.PositiveIntegerField()
    total = models.DecimalField(max_digits=10, decimal_places=2)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["month", "subscriber"], name="examples_one_statement_a_month"),)

    def __str__(self) -> str:
        return f"{self.month} for {self.subscriber}"


class WebRequest(models.Model):
    batch_date = models.DateField()
    date = models.DateField()
    time = models.TimeField()
    duration = models.DecimalField(max_digits=12, decimal_places=3)

    def __str__(self) -> str:
        return f"{self.date} {self.time}"


class Order(models.Model):
    number = models.CharField(max_length=9, primary_key=True)
    ordered_on = models.DateField()
    state = models.CharField(max_length=30)
    quantity = models.PositiveIntegerField()
    amount = models.DecimalField(max_digits=9, decimal_places=2)

    def __str__(self) -> str:
        return self.number


class Supplier(models.Model):
    code = models.CharField(max_length=20, unique=True)

    def __str__(self) -> str:
        return self.code


class Price(models.Model):
    code = models.CharField(max_length=20, unique=True)
    supplier = models.ForeignKey(Supplier, models.PROTECT)
    name = models.CharField(max_length=100)
    price = models.DecimalField(max_digits=10, decimal_places=2)

    def __str__(self) -> str:
        return self.code
