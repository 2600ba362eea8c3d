"""`fleet apply` and `fleet run`, which write to clusters."""
