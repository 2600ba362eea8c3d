"""Parses the command line, runs the command and turns its end into an exit status."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from moorage.api.errors import InputError
from moorage.cli import output
from moorage.cli.memory import skip_garbage_collection
from moorage.cli.output import ExitStatus

COMMANDS = (
    "plan",
    "explain",
    "topology",
    "queues",
    "recommend",
    "capacity",
    "resilience",
    "moves",
    "compare",
    "replay",
    "fleet",
    "snapshot",
    "run",
    "sandbox",
    "config",
    "install",
    "completion",
)


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        """argparse would leave a command's unknown flags to the top parser, whose help does not list its own."""
        parsed, unknown = super().parse_known_args(*args, **options)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


class _PrintVersion(argparse.Action):
    """Unlike argparse's own action, reads the package's metadata only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print("moorage", version("moorage"))
        parser.exit()


def main() -> NoReturn:
    # No matrix is ever multiplied here, and OpenBLAS would start a thread for each core as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    name = "kubectl moorage" if Path(sys.argv[0]).stem == "kubectl-moorage" else "moorage"
    try:
        words = sys.argv[1:] or ["--help"]
        arguments = make_parser(name, words[:1] if words[0] in COMMANDS else COMMANDS).parse_args(words)
        if not arguments.keeps_running:
            skip_garbage_collection()
        status = arguments.run(arguments)
    except InputError as error:
        output.error(str(error))
        status = ExitStatus.BAD_INPUT
    except BrokenPipeError:
        status = ExitStatus.BROKEN_PIPE
    except KeyboardInterrupt:
        status = ExitStatus.INTERRUPTED
    sys.exit(status)


def make_parser(name: str, offered: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=name,
        description="A Kubernetes scheduler: where each pod would land, or exactly why it cannot.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version and exit")
    parser.set_defaults(make_parser=make_parser, keeps_running=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for word in offered:
        command = import_module(f"moorage.cli.commands.{word}")
        subparser = commands.add_parser(word, help=command.SUMMARY, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser
