"""How many copies of a replica fit: counted with `room`, and confirmed in trials."""
