"""Lines of fixed width, matched by a pattern, or of several types."""
