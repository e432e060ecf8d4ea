"""An app for the models and jobs that tests need. It has no migrations: its tables are made from its models."""
