"""Inputs on which a scheduler's cost tends to grow faster than the input."""
