from django.db import models


class Number(models.Model):
    value = models.IntegerField()  # Not unique, so that a doubled record would show.
