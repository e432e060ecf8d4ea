"""The pages for schedules, triggers and alerts."""
