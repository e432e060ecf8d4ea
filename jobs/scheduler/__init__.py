"""The scheduler: a small loop in a process of its own, so that busy workers cannot starve it."""
