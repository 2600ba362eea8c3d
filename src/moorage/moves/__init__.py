"""Moves: the fewest evictions after which something fits or some nodes are empty, each proved at its turn."""
