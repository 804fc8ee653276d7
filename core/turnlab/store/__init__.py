"""The on-disk format of runs. docs/results.md describes it."""

FORMAT = 1
