"""Management commands as jobs."""
