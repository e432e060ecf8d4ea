"""A worker: a main process, and a process for each slot."""
