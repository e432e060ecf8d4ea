"""What a job is: plain data, with no database behind it."""
