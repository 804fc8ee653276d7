"""The on-disk format of runs. docs/store.md describes it."""

FORMAT = 2
BEHAVIOUR = 2  # raised only when results change. `history.CORRECTIONS` says how, and golden runs notice when it is due.
