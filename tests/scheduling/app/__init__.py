"""Jobs that run by themselves, for the tests with real processes."""
