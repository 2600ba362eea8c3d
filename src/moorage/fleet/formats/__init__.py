"""Moorage's own fleet objects and other projects', translated to one model. Pure."""
