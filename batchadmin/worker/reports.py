"""What a slot tells the main process that it is doing. A step is reported by its id."""

FREE = "free"
OTHER_TASK = "other"
"""One of the project's own Celery tasks."""
