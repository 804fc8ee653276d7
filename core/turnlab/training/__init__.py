"""The trainer: rollouts, the warm start, the RL loop, evaluation and pre-training."""
