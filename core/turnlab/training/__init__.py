"""The trainer: the warm start, the RL loop and its learner, and what a run logs and saves."""
