"""What `kubectl cluster-info dump` writes: lists of some kinds, for each namespace, and its containers' logs."""

import re
from collections.abc import Mapping
from pathlib import Path

from moorage.api.errors import InputError

_START = b"==== START logs for "
_LOG = re.compile(rb"^%b(.*?) ====" % _START, re.MULTILINE)
_SIGN_OFF = re.compile(rb"^Cluster info dumped to standard output\s*\Z", re.MULTILINE)
_SUFFIXES = (".json", ".yaml")
# Every cluster has default, kube-system, kube-public and kube-node-lease.
_FEWEST_NAMESPACES = 4


def without_logs(text: bytes, source: str) -> bytes:
    """Its lines keep their numbers. Raises InputError."""
    kept, position = [], 0
    while (found := text.find(b"\n" + _START, position)) >= 0 and (start := _LOG.match(text, found + 1)):
        # A log need not end its last line, and may quote another's marks.
        mark = b"==== END logs for %b ====" % start[1]
        if (end := text.find(mark, start.end())) < 0:
            line = text.count(b"\n", 0, start.start()) + 1
            raise InputError(f"{source}:{line}: the dump ends within a log, so it may lack objects; take it again")
        kept += [text[position : start.start()], b"\n" * text.count(b"\n", start.start(), end)]
        position = end + len(mark)
    if sign_off := _SIGN_OFF.search(text, max(position, len(text) - 100)):
        return b"".join([*kept, text[position : sign_off.start()]])
    return b"".join([*kept, text[position:]]) if kept else text


def is_dump_folder(folder: str) -> bool:
    """Its nodes are at the top, and all else in a subfolder for each namespace."""
    root = Path(folder)
    has_nodes = any((root / f"nodes{suffix}").is_file() for suffix in _SUFFIXES)
    return has_nodes and any(root.glob("*/replication-controllers.*"))


def lacks_namespaces(lists: Mapping[str, int]) -> bool:
    """Whether a file or folder with so many lists of each kind is such a dump, taken without `--all-namespaces`."""
    is_dump = all(lists.get(kind) for kind in ("Node", "Event", "Pod"))
    return is_dump and 0 < lists.get("Service", 0) < _FEWEST_NAMESPACES
