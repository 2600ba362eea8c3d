"""Which `moorage` is measured, and the CPU time that it takes."""

import json
import os
import resource
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any


def installed_command() -> list[str]:
    """The one installed beside this Python."""
    return [str(Path(sysconfig.get_path("scripts"), "moorage"))]


def moorage_command() -> list[str]:
    """The one that MOORAGE names, else the installed one."""
    return shlex.split(os.environ.get("MOORAGE", "")) or installed_command()


def timed(path: Path, *arguments: str) -> tuple[float, dict[str, Any]]:
    """The CPU seconds of a command on that input, and its answer."""
    started = _children_seconds()
    done = subprocess.run(
        [*moorage_command(), *arguments, "-f", path, "-o", "json"], stdout=subprocess.PIPE, check=True
    )
    return _children_seconds() - started, json.loads(done.stdout)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
