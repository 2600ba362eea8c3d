"""Races Moorage against the real Volcano and the real Kueue, on gangs that ask for a topology."""
