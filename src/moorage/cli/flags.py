"""The flags that commands share, and what their values stand for. Names follow kubectl's."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from moorage.api.errors import InputError, NoCluster

if TYPE_CHECKING:
    from argparse import _ActionsContainer, _ArgumentGroup

    from moorage.planning.inputs import Input
    from moorage.planning.plan import Question
    from moorage.simulation.driver import Progress

CONFIG_HELP = "a KubeSchedulerConfiguration or a legacy Policy, bare or in ConfigMaps"
PRESET_HELP = "a built-in configuration: default, pack, batch or random"


def add_input(parser: ArgumentParser) -> None:
    group = add_files(parser, usual_namespace="the context's, else default")
    group.add_argument("--live", action="store_true", help="lay the files over the cluster, which is read without -f")
    add_kinds(group)
    add_connection(parser)


def add_kinds(group: _ActionsContainer) -> None:
    text = "describes the pods of custom resources that Moorage does not know; repeats"
    group.add_argument("--kinds", action="append", default=[], metavar="FILE", help=text)


def add_files(parser: ArgumentParser, usual_namespace: str = "default") -> _ArgumentGroup:
    group = parser.add_argument_group("input")
    add_paths(group, "a YAML or JSON file, a folder, or - for standard input")
    group.add_argument(
        "-n", "--namespace", metavar="NAME", help=f"for objects that name none (default: {usual_namespace})"
    )
    return group


def add_paths(parser: _ActionsContainer, text: str) -> None:
    parser.add_argument("-f", "--filename", action="append", default=[], metavar="PATH", help=f"{text}; repeats")
    parser.add_argument("-R", "--recursive", action="store_true", help="read folders inside folders too")


def add_connection(parser: ArgumentParser, title: str = "cluster") -> None:
    group = parser.add_argument_group(title)
    group.add_argument(
        "--kubeconfig", metavar="FILE", help="the file to use (default: $KUBECONFIG, else ~/.kube/config)"
    )
    group.add_argument("--context", metavar="NAME", help="the kubeconfig's context (default: its current one)")


def load_input(arguments: Namespace) -> Input:
    from moorage.planning.inputs import load

    try:
        return load(
            *arguments.filename,
            recursive=arguments.recursive,
            namespace=arguments.namespace,
            live=arguments.live or not arguments.filename,
            kubeconfig=arguments.kubeconfig,
            context=arguments.context,
            kinds=arguments.kinds,
        )
    except NoCluster as error:
        if arguments.filename:
            raise
        raise InputError(f"{error}, or give files with -f") from None


def add_scheduler(parser: ArgumentParser, *, seed: bool = True) -> None:
    group = parser.add_argument_group("scheduler")
    group.add_argument("--config", metavar="FILE", help=CONFIG_HELP)
    group.add_argument("--preset", metavar="NAME", help=PRESET_HELP)
    add_plugins(group)
    if seed:
        add_seed(group)


def add_plugins(group: _ActionsContainer) -> None:
    group.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE|NAME",
        help="a Python file with plugins of your own, or an installed plugin; repeats",
    )


def add_seed(group: _ActionsContainer) -> None:
    group.add_argument("--seed", type=int, default=0, metavar="N", help="breaks ties between nodes (default: 0)")


def scheduler_options(arguments: Namespace) -> dict[str, Any]:
    """The keyword arguments that choose the configuration, as `moorage.planning` takes them."""
    return {"config": arguments.config, "preset": arguments.preset, "plugins": arguments.plugin}


def add_what_if(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what if")
    for flag, text in (("--drain", "cordon these nodes and evict their pods"), ("--lose", "these nodes fail")):
        group.add_argument(flag, action="append", default=[], metavar="NODE|SELECTOR", help=f"{text}; repeats")
    for flag, text in (
        ("--delete", "delete the objects in this file or folder, and all that goes with them"),
        ("--previous", "the manifests before the change: delete those that -f no longer gives"),
    ):
        group.add_argument(flag, action="append", default=[], metavar="PATH", help=f"{text}; repeats")
    group.add_argument(
        "--add-nodes",
        action="append",
        default=[],
        type=_node_count,
        metavar="NODE=COUNT",
        help="add copies of a node; COUNT may be auto, for as many as are needed; repeats",
    )


def _node_count(text: str) -> tuple[str, str]:
    name, _, count = text.partition("=")
    if not name or not re.fullmatch(r"auto|[0-9]{1,9}", count):
        raise ArgumentTypeError(f"expected NODE=COUNT or NODE=auto; got {text!r}")
    return name.removeprefix("node/"), count


def added_nodes(arguments: Namespace) -> dict[str, int | None]:
    counts = once("--add-nodes", arguments.add_nodes)
    return {name: None if count == "auto" else int(count) for name, count in counts.items()}


def question(arguments: Namespace, progress: Progress | None = None) -> Question:
    """From the flags of `add_input`, `add_scheduler` and `add_what_if`."""
    from moorage.config.settings import load_settings
    from moorage.planning.deletion import after_deleting
    from moorage.planning.plan import Question

    source, deletion = load_input(arguments), None
    if arguments.delete or arguments.previous:
        source, deletion = after_deleting(source, arguments.delete, arguments.previous, recursive=arguments.recursive)
    settings, warnings = load_settings(**scheduler_options(arguments), fetch_config_map=source._fetch_config_map)
    return Question(source, settings, warnings, arguments.seed, arguments.drain, arguments.lose, progress, deletion)


def add_output(parser: ArgumentParser, *formats: str) -> None:
    """The first format is the default."""
    parser.add_argument("-o", "--output", choices=formats, default=formats[0], help=f"format (default: {formats[0]})")


def once(flag: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} {name} is given twice, as {values[name]} and as {value}")
    return values


def seconds(text: str) -> float:
    """As Go and the leader election's flags write a duration, or a bare number of seconds."""
    from moorage.api.durations import duration_seconds

    with suppress(ValueError):
        if (duration := duration_seconds(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)) >= 0:
            return duration
    raise ArgumentTypeError(f"expected a duration such as 90, 90s, 5m or 1m30s; got {text!r}")


def _positive_seconds(text: str) -> float:
    if not (duration := seconds(text)):
        raise ArgumentTypeError(f"expected a duration above 0; got {text!r}")
    return duration


def add_failover_after(parser: _ActionsContainer, usual: int) -> None:
    """`usual` is only shown: the sandbox must know whether the flag was given."""
    text = f"how long a silent member keeps its shares: 90, 90s or 2m (default: {usual}s)"
    parser.add_argument("--failover-after", type=_positive_seconds, metavar="DURATION", help=text)


def number(least: int, most: int = 999_999) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", text):
            raise ArgumentTypeError(f"expected a whole number; got {text!r}")
        if not least <= int(text) <= most:
            raise ArgumentTypeError(f"must be at least {least} and at most {most}; got {text!r}")
        return int(text)

    return parse
