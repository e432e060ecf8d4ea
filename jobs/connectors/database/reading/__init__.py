"""`QueryReader` and `SqlReader`."""
