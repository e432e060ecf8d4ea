"""The values of a job's parameters, as the repository stores them."""
