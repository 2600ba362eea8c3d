"""Carrying moves out. It exists only in an engine whose configuration allows that."""
