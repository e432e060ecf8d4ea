"""Tells people of what went wrong."""
