"""The Django project around the `jobs` app: settings, URLs, the Celery app and the `batchadmin` command."""
