"""Derives the public surface from the code. `python -m tests.public.surface` writes it into docs/interface.md."""

import argparse
import inspect
import re
import textwrap
from pathlib import Path

import msgspec
from prometheus_client.metrics import MetricWrapperBase

import moorage
from moorage.api.config.arguments import BackfillArgs, GangArgs, GpuPackingArgs, MoveArgs
from moorage.cli.app import make_parser
from moorage.fleet.control.controller import FleetController, Options
from moorage.fleet.live.metrics import FleetMetrics
from moorage.fleet.offline.results import AppliedPlan, FleetPlan, FleetStatus
from moorage.install.crds import crds
from moorage.live.metrics import SchedulerMetrics
from moorage.live.queue_metrics import QueueMetrics
from moorage.live.shadow.findings import Findings
from moorage.planning.capacity import Headroom
from moorage.planning.compare import Comparison
from moorage.planning.moves_results import Moves
from moorage.planning.playback_results import Playback
from moorage.planning.results import Explanation, Network, Plan, QueueTree, Recommendation
from moorage.planning.weak_points import CheckedResilience
from moorage.planning.world import configured_world
from tests.public.schemas import Outline

PAGE = Path(__file__).parents[2] / "docs" / "interface.md"
ANSWERS = {
    "plan": Plan,
    "explain": Explanation,
    "topology": Network,
    "queues": QueueTree,
    "recommend": Recommendation,
    "capacity": Headroom,
    "resilience": CheckedResilience,
    "moves": Moves,
    "compare": Comparison,
    "replay": Playback,
    "fleet plan": FleetPlan,
    "fleet apply": AppliedPlan,
    "fleet status": FleetStatus,
}
# Moorage makes these itself, so how they are made is not public.
_HANDED_OUT = {"ApiClient", "Input", "Nodes", "PodView"}


def commands(parser=None, words=()):
    """Each parser, by the words that lead to it."""
    parser = parser or make_parser("moorage")
    found = {" ".join(words): parser}
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for word, command in action.choices.items():
                found |= commands(command, (*words, word))
    return found


def shown(actions):
    return [
        action
        for action in actions
        if action.help != argparse.SUPPRESS and action.dest != "help" and not isinstance(action.choices, dict)
    ]


def _argument(action):
    value = "|".join(map(str, action.choices)) if action.choices else action.metavar or ""
    if action.nargs == "?":
        value = f"[{value}]"
    if value and action.default not in (None, [], argparse.SUPPRESS):
        value += f" ({action.default})"
    repeats = "..." if isinstance(action, argparse._AppendAction) else ""
    return f"{'/'.join(action.option_strings)} {value}".strip() + repeats


def command_lines():
    parsers = {name: parser for name, parser in commands().items() if shown(parser._actions)}
    groups = {
        name: [(group.title, tuple(map(_argument, shown(group._group_actions)))) for group in parser._action_groups]
        for name, parser in parsers.items()
    }
    every = [group for each in groups.values() for group in each]
    shared = {}
    for title, flags in every:
        if len(flags) > 1 and title != "options" and every.count((title, flags)) > 1:
            shared.setdefault(title, flags)
    for name, each in groups.items():
        parts = [part for title, flags in each for part in ([f"<{title}>"] if shared.get(title) == flags else flags)]
        yield f"moorage {name}".strip(), parts
    yield None
    for title, flags in shared.items():
        yield f"<{title}>", flags


def _type_name(annotation):
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    # NumPy spells its aliases out differently from one version to the next.
    return "array" if "numpy" in text or "NDArray" in text else re.sub(r"\b(\w+\.)+", "", text)


def _parameter(parameter):
    star = "*" if parameter.kind is parameter.VAR_POSITIONAL else ""
    default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
    return f"{star}{parameter.name}: {_type_name(parameter.annotation)}{default}"


def _signature(name, callable_, indent=""):
    signature, parts = inspect.signature(callable_), []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if each.name != "self":
            parts += [_parameter(each), "/"] if each.kind is each.POSITIONAL_ONLY else [_parameter(each)]
    returns = "" if inspect.isclass(callable_) else f" -> {_type_name(signature.return_annotation)}"
    prefix = "async " if inspect.iscoroutinefunction(callable_) else ""
    parts = parts or [""]
    parts[0], last = f"{indent}{prefix}{name}({parts[0]}", f"){returns}"
    return None, [*parts[:-1], parts[-1] + last]


def _members(class_):
    for name, annotation in inspect.get_annotations(class_).items():
        if not name.startswith("_"):
            yield None, [f"  {name}: {_type_name(annotation)}"]
    for name, member in vars(class_).items():
        if name.startswith("_") and name != "__len__":
            continue
        if isinstance(member, property):
            yield None, [f"  {name}: {_type_name(inspect.signature(member.fget).return_annotation)}"]
        elif inspect.isfunction(member):
            yield _signature(name, member, "  ")


def python_lines():
    for name in sorted(moorage.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(moorage, name)
        if value in ANSWERS.values():
            yield name, [f"the JSON of {next(command for command, each in ANSWERS.items() if each is value)}"]
        elif not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
            yield name, [f"a subclass of {value.__base__.__name__}" if callable(value) else "a constant"]
        else:
            yield (None, [name]) if name in _HANDED_OUT else _signature(name, value)
            if inspect.isclass(value) and not issubclass(value, msgspec.Struct):
                yield from _members(value)


def json_lines():
    schemas, definitions = msgspec.json.schema_components(ANSWERS.values(), ref_template="{name}")
    outline = Outline(definitions, marks_required=False)
    for command, schema in zip(ANSWERS, schemas, strict=True):
        yield from outline.of(command, schema)


def resource_lines():
    outline = Outline({}, marks_required=True)
    for spec in (crd["spec"] for crd in crds()):
        for version in spec["versions"]:
            yield None, [f"# {spec['group']}/{version['name']}", spec["names"]["plural"], f"scope {spec['scope']}"]
            yield from outline.of(spec["names"]["kind"], version["schema"]["openAPIV3Schema"])


def configuration_lines():
    yield "Gangs", [field.encode_name for field in msgspec.structs.fields(GangArgs)]
    yield "Backfill", [field.encode_name for field in msgspec.structs.fields(BackfillArgs)]
    yield "GpuPacking", [field.encode_name for field in msgspec.structs.fields(GpuPackingArgs)]
    yield "Moves", [field.encode_name for field in msgspec.structs.fields(MoveArgs)]


def metrics():
    """Each one's type and labels, by name."""
    fleet = FleetMetrics()
    fleet.show(FleetController(Options("default", 60, ()), None, None))
    found = {}
    scheduler = SchedulerMetrics(configured_world(moorage.load()).engine)
    for collectors in (
        scheduler.registry._collector_to_names,
        fleet.registry._collector_to_names,
        [Findings([]), QueueMetrics(list)],
    ):
        for collector in collectors:
            for family in collector.collect():
                labels = (collector if isinstance(collector, MetricWrapperBase) else family)._labelnames
                found[family.name + "_total" * (family.type == "counter")] = family.type, tuple(labels)
    return {name: found[name] for name in sorted(found) if not name.startswith("process_")}


def metric_lines():
    for name, (type_, labels) in metrics().items():
        yield name + (f"{{{','.join(labels)}}}" if labels else ""), [type_]


BLOCKS = {
    "Commands": command_lines,
    "JSON": json_lines,
    "Python": python_lines,
    "Custom resources": resource_lines,
    "Configuration": configuration_lines,
    "Metrics": metric_lines,
}


def _wrapped(line):
    """A line is None for a gap, or a title and a list that is broken only between its items."""
    if line is None:
        return ""
    title, items = line
    text = (f"{title}:\0" if title else "") + ", ".join(each.replace(" ", "\0") for each in items)
    lines = textwrap.wrap(text, 120, subsequent_indent="      ", break_on_hyphens=False, break_long_words=False)
    return "\n".join(lines).replace("\0", " ")


def derived(heading):
    return "\n".join(map(_wrapped, BLOCKS[heading]()))


def block_in(page, heading):
    return re.search(rf"^## {heading}\n.*?^```text\n(.*?)\n```$", page, re.MULTILINE | re.DOTALL)


if __name__ == "__main__":
    page = PAGE.read_text()
    for heading in BLOCKS:
        start, end = block_in(page, heading).span(1)
        page = page[:start] + derived(heading) + page[end:]
    PAGE.write_text(page)
