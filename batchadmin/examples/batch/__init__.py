"""Importing a job's class is what makes it known."""

from batchadmin.examples.batch import import_customers, people_etl, uppercase_words

__all__ = ["import_customers", "people_etl", "uppercase_words"]
