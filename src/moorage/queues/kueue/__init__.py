"""Kueue's rules: which flavors a work gets, whom it may evict, and whose turn it is."""
