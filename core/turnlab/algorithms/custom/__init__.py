"""Turns a user's class or function into an algorithm, or into one part of one."""
