"""CSV, with any separator."""
