"""Reads the files of other trainers, for `compare`. `turnlab.logs.scores` is the way in."""
