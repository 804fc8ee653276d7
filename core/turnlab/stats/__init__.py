"""Estimates, tests and the sequential rule. Each function takes numbers and returns numbers."""
