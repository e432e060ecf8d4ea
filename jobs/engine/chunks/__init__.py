"""A chunked step. Start at loop.py: read, process, write, commit."""
