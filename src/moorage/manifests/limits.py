"""Bounds on input, far above real use. docs/reference/input.md states them."""

MAX_FILE_BYTES = 4 * 2**30
MAX_DEPTH = 200

TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB for one file"
TOO_DEEP = f"nesting is deeper than the limit of {MAX_DEPTH} levels"

# Under an alias, a value counts as its characters and this much more.
VALUE_BYTES = 16


def alias_allowance(file_bytes: int) -> int:
    """How many bytes aliases may add to a file."""
    return min(max(200 * file_bytes, 8 * 2**20), 512 * 2**20)
