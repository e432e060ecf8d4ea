"""Sends skipped records through their step again."""
