"""Finding files and reading their text."""

import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import webencodings

from moorage.api.errors import InputError
from moorage.manifests import limits

STDIN = "-"
_SUFFIXES = (".json", ".yaml", ".yml")
_CHUNK_BYTES = 2**20


def source_name(path: str) -> str:
    return "<stdin>" if path == STDIN else path


def is_folder(path: str) -> bool:
    return path not in (STDIN, "") and os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on some bad paths)


def is_file(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (as above)


def files_in(folder: str, *, recursive: bool) -> list[str]:
    try:
        files = [str(file) for file in _walk(Path(folder), recursive)]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    if not files:
        hint = "" if recursive else " (-R reads subfolders too)"
        raise InputError(f"{folder}: the folder has no .json, .yaml or .yml files{hint}")
    return files


def unread_subfolders(folder: str, read: Collection[str]) -> list[str]:
    """Those that hold manifests which are not among the files `read`. Hidden ones, such as .git, do not count."""
    subfolders = [each for each in sorted(Path(folder).iterdir()) if is_folder(str(each)) and each.name[0] != "."]
    seen = {os.path.realpath(each) for each in read} if subfolders else ()

    def has_more(subfolder: Path) -> bool:
        try:
            return any(os.path.realpath(each) not in seen for each in _walk(subfolder, recursive=True))
        except OSError:
            return True

    return [str(each) for each in subfolders if has_more(each)]


def _walk(folder: Path, recursive: bool) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.is_dir():
            if recursive and not entry.is_symlink():
                yield from _walk(entry, recursive)
        # macOS puts a binary `._name` beside each file in an archive or on a foreign disk.
        elif entry.suffix.lower() in _SUFFIXES and not entry.name.startswith("._"):
            yield entry


def read_text(path: str) -> str:
    try:
        if path == STDIN:
            data = _read_bounded(sys.stdin.buffer, path)
        else:
            with Path(path).open("rb") as file:
                _check_size(os.fstat(file.fileno()).st_size, path)
                data = _read_bounded(file, path)
    except OSError as error:
        hint = " (download it first: URLs are not read)" if "://" in path else ""
        raise InputError(f"{source_name(path)}: {error.strerror}{hint}") from None
    text: str = webencodings.decode(data, "utf-8")[0]
    return text


def _read_bounded(stream: BinaryIO, path: str) -> bytearray:
    """A pipe does not say how long it is."""
    data = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        _check_size(len(data), path)
    return data


def _check_size(size: int, path: str) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise InputError(f"{source_name(path)}: {limits.TOO_LARGE}")
