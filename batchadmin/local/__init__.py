"""What lets one machine run everything with nothing configured: a private PostgreSQL and a process supervisor."""
