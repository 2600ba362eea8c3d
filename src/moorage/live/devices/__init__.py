"""Writes the devices that the engine chose into their claims, and makes sure that nobody else was given them."""
