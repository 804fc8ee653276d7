"""Studies: from a file and overrides to arms, to a graph of cached stages, to worker processes."""
