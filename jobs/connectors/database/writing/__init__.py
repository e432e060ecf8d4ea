"""`ModelWriter`, `TableWriter` and `SqlWriter`."""
