"""Print a script that completes commands, flags and their values. In bash: source <(moorage completion bash)"""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Iterator

from moorage.cli import output
from moorage.cli.output import ExitStatus
from moorage.report.text import Line

SUMMARY = "print the completion script for a shell"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), metavar="SHELL", help="bash, zsh or fish")


def run(arguments: Namespace) -> int:
    import shtab

    from moorage.api.config.presets import PRESETS

    # kubectl completes its plugins by a protocol of its own, so the script is always for `moorage`.
    parser = arguments.make_parser("moorage")
    paths = {"FILE": shtab.FILE, "PATH": shtab.FILE, "FILE|NAME": shtab.FILE, "DIR": shtab.DIRECTORY}
    for action in _actions(parser):
        if action.metavar in paths:
            vars(action)["complete"] = paths[str(action.metavar)]
        elif "--preset" in action.option_strings:
            action.choices = list(PRESETS)
    output.report(map(Line, shtab.complete(parser, arguments.shell).splitlines()))
    return ExitStatus.OK


def _actions(parser: ArgumentParser) -> Iterator[Action]:
    for action in parser._actions:
        yield action
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _actions(command)
