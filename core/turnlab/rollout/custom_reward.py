"""The former home of these names, until their importers follow them."""

from turnlab.rollout.rewards import own_reward as own_reward
