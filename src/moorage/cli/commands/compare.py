"""Plan the same input under several configurations.

One is compared with the default. With none, the presets other than batch are compared.
"""

from argparse import ArgumentParser, Namespace

from moorage.api.errors import InputError
from moorage.cli import flags, output
from moorage.cli.check import Check, add_check
from moorage.cli.choices import DEFAULT, Choice, add_choices, by_name, questions
from moorage.cli.progress import progress

SUMMARY = "show what several configurations make of the same input, side by side"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "json", "markdown")
    parser.add_argument("--repack", action="store_true", help="place the running pods again, from scratch")
    add_check(parser, "no column does worse than the first")
    flags.add_input(parser)
    add_choices(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.compare import compare
    from moorage.report.compare import comparison_report

    check = Check("compare", arguments)
    choices = _by_name(arguments.choices, repack=arguments.repack)
    with progress("Comparing", reads_stdin="-" in arguments.filename) as advance:
        result = compare(questions(arguments, choices, advance), repack=arguments.repack)
    output.warnings(result.warnings)
    for column in result.columns:
        label = f"{column.name}: "
        output.warnings(label + warning.removeprefix(label) for warning in column.warnings)
    return check.answer_without_warnings(result, lambda: comparison_report(result))


def _by_name(choices: list[Choice], *, repack: bool) -> dict[str, Choice]:
    from moorage.api.config.presets import PRESETS
    from moorage.planning.compare import AS_IS

    if not choices:
        choices = [(None, name) for name in PRESETS if name != "batch"]  # It is `replay` that shows what batch is for.
    elif len(choices) == 1 and choices != [DEFAULT]:
        choices = [DEFAULT, *choices]
    elif len(choices) == 1 and not repack:
        raise InputError("--preset default has nothing to be compared with: add --config, --preset or --repack")
    return by_name(choices, [AS_IS])
