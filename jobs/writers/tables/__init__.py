"""The parts of `ModelWriter` and `TableWriter`."""
