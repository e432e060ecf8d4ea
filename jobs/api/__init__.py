"""The REST API and the metrics: thin faces over `jobs.operations`. `routes.py` says how to add an endpoint."""
