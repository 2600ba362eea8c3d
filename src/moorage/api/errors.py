"""The error that bad input raises."""


class InputError(Exception):
    """Input that cannot be used. The message names the file, the object, the field and the cause."""


class NoCluster(InputError):
    """Nothing says which cluster to connect to."""
