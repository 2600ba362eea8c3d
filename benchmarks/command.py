"""Which `moorage` is measured."""

import os
import shlex
import sysconfig
from pathlib import Path


def installed_command() -> list[str]:
    """The one installed beside this Python."""
    return [str(Path(sysconfig.get_path("scripts"), "moorage"))]


def moorage_command() -> list[str]:
    """The one that MOORAGE names, else the installed one."""
    return shlex.split(os.environ.get("MOORAGE", "")) or installed_command()
