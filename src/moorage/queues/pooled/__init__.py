"""Volcano's and KAI's rules. Both have one pool, whose root holds the nodes, and work out shares from demand."""
