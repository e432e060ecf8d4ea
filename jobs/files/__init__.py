"""Stored files, and what all file formats share."""
