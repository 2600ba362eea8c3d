"""Who may be evicted for whom, and the search for the victims that cost least."""
