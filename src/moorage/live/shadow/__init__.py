"""`moorage run --shadow`: follows other schedulers, writes nothing, and says where it would have differed."""
