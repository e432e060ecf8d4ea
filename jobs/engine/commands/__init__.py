"""Runs a management command in a process of its own."""
