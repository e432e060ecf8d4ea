"""Schedules, triggers, and the scheduler that fires them. Start at loop.py."""
