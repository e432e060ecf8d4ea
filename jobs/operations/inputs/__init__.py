"""From what an operator gave to a job's stored parameters and files."""
