"""--config and --preset where they repeat, and each asks the same question again."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from moorage.api.errors import InputError
from moorage.cli import flags

if TYPE_CHECKING:
    from moorage.planning.plan import Question
    from moorage.simulation.driver import Progress

Choice = tuple[str | None, str | None]
"""A file or a preset."""
DEFAULT: Choice = None, "default"


def add_choices(parser: ArgumentParser) -> None:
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


def by_name(choices: list[Choice], reserved: Collection[str] = ()) -> dict[str, Choice]:
    from moorage.api.config.presets import PRESETS

    named: dict[str, Choice] = {}
    for config, preset in choices:
        name = f"./{config}" if config in (*PRESETS, *reserved) else config or preset or ""
        if name in named:
            raise InputError(f"{'--preset' if config is None else '--config'} {name} is given twice")
        named[name] = config, preset
    return named


def questions(arguments: Namespace, named: Mapping[str, Choice], progress: Progress | None) -> dict[str, Question]:
    from moorage.config.settings import load_settings
    from moorage.planning.plan import Question

    source, asked = flags.load_input(arguments), {}
    for name, (config, preset) in named.items():
        settings, warnings = load_settings(config, preset, arguments.plugin, source._fetch_config_map)
        asked[name] = Question(source, settings, warnings, arguments.seed, progress=progress)
    return asked
