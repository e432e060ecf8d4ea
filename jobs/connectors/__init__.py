"""The built-in readers and writers. No connector imports another."""
