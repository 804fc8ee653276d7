"""Seeded, error-barred experiments on multi-turn reinforcement learning.

The public interface is the command line, its keys and the files it writes. Every module of this package is private.
"""

__all__: list[str] = []
