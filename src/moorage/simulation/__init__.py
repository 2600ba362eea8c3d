"""What a cluster's controllers and API server do around the engine, offline. Pure."""
