"""The on-disk format of runs. docs/store.md describes it."""

FORMAT = 1
