"""Tunes a study's settings with Optuna."""
