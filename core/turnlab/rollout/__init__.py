"""From tasks to rewarded episodes: rollouts and their batching, groups, rewards and judges."""
