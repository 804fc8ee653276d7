"""What each kind of stage does with its folder, and the work of those that are not RL or a warm start."""
