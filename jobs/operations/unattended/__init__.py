"""What runs with nobody watching: schedules, triggers and alerts."""
