"""An app whose jobs show what the processes around them do."""

APP = "tests.support.probe"


def numbers(site):
    return [value for (value,) in site.sql("SELECT value FROM probe_number ORDER BY value")]
