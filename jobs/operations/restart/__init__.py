"""Restarts an execution that failed or stopped."""

from jobs.operations.restart.plan import StepPlan, plan_restart, preview_restart
from jobs.operations.restart.resuming import restart

__all__ = ["StepPlan", "plan_restart", "preview_restart", "restart"]
