"""Imports the user's code, turns its parameters into settings, and records what it reads."""
