"""Reads other trainers' results: `scores.read_scores` for many runs, and `run_log.read_log` for one run's log."""
