"""Which worker has a step, and what happens when that worker is lost."""
