"""The pages on which skipped records are repaired, and failures are dealt with by cause."""
