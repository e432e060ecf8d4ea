"""Importing a job's module is what makes it known."""

from batchadmin.examples.batch import (  # noqa: F401
    expand_states,
    import_customers,
    load_web_logs,
    monthly_billing,
    people_etl,
    sync_prices,
    uppercase_words,
)
