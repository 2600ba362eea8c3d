"""Plan the same input under several configurations. One is compared with the default; with none, the presets are."""

from argparse import ArgumentParser, Namespace

from moorage.api.errors import InputError
from moorage.cli import flags, output
from moorage.cli.check import Check, add_check
from moorage.cli.progress import progress

SUMMARY = "show what several configurations make of the same input, side by side"

Choice = tuple[str | None, str | None]
"""A file or a preset."""


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "json", "markdown")
    parser.add_argument("--repack", action="store_true", help="place the running pods again, from scratch")
    add_check(parser, "no column does worse than the first")
    flags.add_input(parser)
    group = parser.add_argument_group("scheduler")
    for flag, metavar, choice, text in (
        ("--config", "FILE", lambda path: (path, None), flags.CONFIG_HELP),
        ("--preset", "NAME", lambda name: (None, name), flags.PRESET_HELP),
    ):
        group.add_argument(
            flag, dest="choices", action="append", default=[], type=choice, metavar=metavar, help=f"{text}; repeats"
        )
    flags.add_plugins(group)
    flags.add_seed(group)


def run(arguments: Namespace) -> int:
    from moorage.config.settings import load_settings
    from moorage.planning.compare import compare
    from moorage.planning.plan import Question
    from moorage.report.compare import comparison_report

    check = Check("compare", arguments)
    choices = _by_name(arguments.choices, repack=arguments.repack)
    with progress("Comparing", reads_stdin="-" in arguments.filename) as advance:
        source = flags.load_input(arguments)
        questions = {}
        for name, (config, preset) in choices.items():
            settings, warnings = load_settings(config, preset, arguments.plugin, source._fetch_config_map)
            questions[name] = Question(source, settings, warnings, arguments.seed, progress=advance)
        result = compare(questions, repack=arguments.repack)
    output.warnings(result.warnings)
    for column in result.columns:
        label = f"{column.name}: "
        output.warnings(label + warning.removeprefix(label) for warning in column.warnings)
    return check.answer_without_warnings(result, lambda: comparison_report(result))


def _by_name(choices: list[Choice], *, repack: bool) -> dict[str, Choice]:
    from moorage.api.config.presets import PRESETS
    from moorage.planning.compare import AS_IS

    default: Choice = None, "default"
    if not choices:
        choices = [(None, name) for name in PRESETS]
    elif len(choices) == 1 and choices != [default]:
        choices = [default, *choices]
    elif len(choices) == 1 and not repack:
        raise InputError("--preset default has nothing to be compared with: add --config, --preset or --repack")
    named: dict[str, Choice] = {}
    for config, preset in choices:
        name = f"./{config}" if config in (*PRESETS, AS_IS) else config or preset or ""
        if name in named:
            raise InputError(f"{'--preset' if config is None else '--config'} {name} is given twice")
        named[name] = config, preset
    return named
