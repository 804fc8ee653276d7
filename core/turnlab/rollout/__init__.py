"""Play tasks in batches, collect the episodes in groups, and score them with rewards and judges."""
