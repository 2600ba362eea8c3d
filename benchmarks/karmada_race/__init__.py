"""Moorage's fleet controller against the real Karmada."""
