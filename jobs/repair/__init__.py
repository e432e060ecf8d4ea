"""Correcting, dismissing and replaying skipped records."""
