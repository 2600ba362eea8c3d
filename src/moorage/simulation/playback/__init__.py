"""A simulation in which time passes: jobs come, run for a while and go."""
