"""Estimates the memory, disk and hours that a study will take, before it runs."""
