"""Nearly all that a command allocates for one answer lives until its end, so freeing it only costs time."""

import atexit
import gc


def skip_garbage_collection() -> None:
    gc.disable()
    # The interpreter collects as it exits even so, but passes over frozen objects.
    atexit.register(gc.freeze)


def leave_to_the_system(*objects: object) -> None:
    """Have them go with the process, and not one by one. Only the collector frees what a cycle holds."""
    cycle = list(objects)
    cycle.append(cycle)
