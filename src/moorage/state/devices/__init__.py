"""Devices, the claims on them, and what each node has free. None of it is loaded until a device or a claim comes."""
