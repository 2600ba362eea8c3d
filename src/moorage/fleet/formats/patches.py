"""JSON Patch, as the other systems' overrides use it."""

from copy import deepcopy
from typing import Any

import jsonpatch
import jsonpointer


def patched(document: Any, op: str, path: str, value: Any) -> Any:
    """May change the document. Raises ValueError, naming the path."""
    try:
        return jsonpatch.apply_patch(document, [{"op": op, "path": path, "value": deepcopy(value)}], in_place=True)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
        # The library's own message would quote the whole object, which may be a Secret.
        raise ValueError(f"cannot {op} {path}: there is no such place") from None


def value_at(document: Any, path: str) -> Any:
    """Raises ValueError, naming the path."""
    try:
        return jsonpointer.resolve_pointer(document, path)
    except jsonpointer.JsonPointerException:
        raise ValueError(f"there is nothing at {path}") from None
