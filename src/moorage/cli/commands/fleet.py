"""Divide workloads between clusters, and keep them placed."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.api.errors import InputError
from moorage.cli import flags, output
from moorage.cli.commands import fleet_run
from moorage.cli.one_shot import skip_garbage_collection
from moorage.cli.output import ExitStatus, failed_if
from moorage.cli.progress import progress

if TYPE_CHECKING:
    from moorage.fleet.offline.members import MemberSource
    from moorage.fleet.offline.plan import FleetPlanning
    from moorage.kube.connection import Connection
    from moorage.planning.inputs import Input

SUMMARY = "divide workloads between clusters, and keep them placed"


def add_arguments(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[Namespace], int], text: str) -> ArgumentParser:
        added = commands.add_parser(name, help=text, description=f"{text.capitalize()}.", allow_abbrev=False)
        added.set_defaults(fleet_command=action)
        return added

    plan = command("plan", _plan, "decide which clusters get each workload, and prove that it fits their nodes")
    _add_plan_options(plan, "html")
    _add_offline_options(plan)
    _add_members(plan)
    flags.add_scheduler(plan)

    apply = command("apply", _apply, "make the plan, show what it changes in each live member, and apply it")
    _add_plan_options(apply)
    _add_apply_options(apply)
    _add_members(apply, offers_dumps=False)
    flags.add_scheduler(apply)

    status = command("status", _status, "show what each cluster has, uses and has free, and what it costs")
    flags.add_output(status, "table", "json")
    _add_members(status)

    fleet_run.add_arguments(command("run", fleet_run.run, "keep the members in step with a hub, through outages"))


def run(arguments: Namespace) -> int:
    if arguments.fleet_command is not fleet_run.run:
        skip_garbage_collection()
    return int(arguments.fleet_command(arguments))


def _add_plan_options(parser: ArgumentParser, *formats: str) -> None:
    flags.add_output(parser, "table", "wide", "json", *formats)
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit with status 1 if a workload falls short or is unplanned, or a member is unknown",
    )
    flags.add_latency(parser)


def _add_offline_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--lose",
        action="append",
        default=[],
        metavar="NAME",
        help="plan the loss of a cluster, region or provider; repeats",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write each member's manifests into DIR/NAME/")
    parser.add_argument("--secrets", action="store_true", help="with --out, write Secrets too")
    parser.add_argument(
        "--prune", action="store_true", help="with --out, also remove the files of all that is not in this input"
    )


def _add_apply_options(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and write nothing")
    flags.add_fleet_name(parser)
    parser.add_argument(
        "--timeout",
        type=flags.seconds,
        default=300,
        metavar="DURATION",
        help="how long a move waits for its new replicas: 90, 90s or 2m (default: 5m)",
    )


def _add_members(parser: ArgumentParser, *, offers_dumps: bool = True) -> None:
    group = parser.add_argument_group("members")
    for flag, value, text in (
        ("--cluster", "PATH", "a dump of a member: a file or a folder. A name given again adds to it"),
        ("--member", "KUBECONFIG", "a live member: that file's current context"),
        ("--member-context", "CONTEXT", "a live member: that context of the kubeconfig"),
    ):
        shown = f"{text}; repeats" if offers_dumps or flag != "--cluster" else SUPPRESS
        group.add_argument(flag, action="append", default=[], type=flags.named, metavar=f"NAME={value}", help=shown)
    group.add_argument(
        "--kubeconfig", metavar="FILE", help="for --member-context (default: $KUBECONFIG, else ~/.kube/config)"
    )
    flags.add_files(parser)


def _members(arguments: Namespace) -> dict[str, MemberSource]:
    from moorage.planning.inputs import load

    members: dict[str, MemberSource] = {}
    dumps: dict[str, list[str]] = {}
    for name, path in arguments.cluster:
        dumps.setdefault(name, []).append(path)
    files = flags.once("--member", arguments.member)
    contexts = flags.once("--member-context", arguments.member_context)
    for name in dumps | files | contexts:
        if name in files or name in contexts:
            kubeconfig = files.get(name, arguments.kubeconfig)
            members[name] = partial(
                load, *dumps.get(name, ()), recursive=True, live=True, kubeconfig=kubeconfig, context=contexts.get(name)
            )
        else:
            members[name] = load(*dumps[name], recursive=True)
    if not members:
        raise InputError(
            "no members: give each with --cluster NAME=PATH, --member NAME=KUBECONFIG or --member-context NAME=CONTEXT"
        )
    return members


def _connections(arguments: Namespace) -> dict[str, Connection]:
    advice = "give each member with --member NAME=KUBECONFIG or --member-context NAME=CONTEXT"
    if arguments.cluster:
        raise InputError(f"--cluster {arguments.cluster[0][0]} is a dump, to which nothing can be applied: {advice}")
    if not (connections := flags.member_connections(arguments)):
        raise InputError(f"no members: {advice}")
    return connections


def _require_workloads(arguments: Namespace) -> None:
    if not arguments.filename:
        raise InputError("no workloads: give them, their policies and any Cluster objects with -f")


def _hub(arguments: Namespace) -> Input:
    from moorage.planning.inputs import load

    return load(*arguments.filename, recursive=arguments.recursive, namespace=arguments.namespace)


def _plan(arguments: Namespace) -> int:
    from moorage.fleet.offline.folders import written_in
    from moorage.fleet.offline.latency import read_latency
    from moorage.fleet.offline.plan import FleetPlanning
    from moorage.fleet.report.text import fails_check, fleet_plan_report

    _require_workloads(arguments)
    for flag in ("secrets", "prune"):
        if getattr(arguments, flag) and not arguments.out:
            raise InputError(f"--{flag} says what --out does: give --out DIR too")
    with progress("Planning", reads_stdin="-" in arguments.filename):
        hub, members = _hub(arguments), _members(arguments)
        planning = FleetPlanning(
            hub,
            members,
            given=written_in(arguments.out, members) if arguments.out else {},
            lose=arguments.lose,
            latency=read_latency(arguments.latency),
            seed=arguments.seed,
            **flags.scheduler_options(arguments),
        )
        result = planning.result()
    if arguments.out:
        result.warnings += _write_folders(planning, arguments)
    output.warnings(result.warnings)
    if arguments.output == "json":
        output.json_document(result)
    elif arguments.output == "html":
        from moorage.fleet.report.picture import fleet_page

        output.page(fleet_page(result, planning))
    else:
        output.report(fleet_plan_report(result, wide=arguments.output == "wide"))
    return failed_if(arguments.check and fails_check(result))


def _write_folders(planning: FleetPlanning, arguments: Namespace) -> list[str]:
    """Returns warnings."""
    from moorage.cli.manifest_output import as_yaml
    from moorage.fleet.offline.folders import Folders

    if arguments.lose:
        return [f"--lose is a rehearsal, so nothing is written to {arguments.out}"]
    contents, warnings = planning.contents(with_secrets=arguments.secrets)
    folders = Folders(arguments.out, contents, planning, with_secrets=arguments.secrets, prune=arguments.prune)
    folders.write(as_yaml, lambda path: output.note(f"removed {path}"))
    return warnings + folders.warnings


def _apply(arguments: Namespace) -> int:
    from moorage.fleet.live.apply import FleetApply
    from moorage.fleet.offline.latency import read_latency
    from moorage.fleet.report.text import changes_report, fails_check, fleet_plan_report, outcome, problems
    from moorage.report.text import Line, paragraphs

    _require_workloads(arguments)
    connections = _connections(arguments)
    with progress("Planning", reads_stdin="-" in arguments.filename):
        applying = FleetApply(
            _hub(arguments),
            connections,
            arguments.fleet_name,
            latency=read_latency(arguments.latency),
            seed=arguments.seed,
            **flags.scheduler_options(arguments),
        )
    result = applying.result
    output.warnings(result.warnings)
    if arguments.output != "json":
        plan = fleet_plan_report(result, wide=arguments.output == "wide")
        output.report([*paragraphs([plan, changes_report(result.changes)]), Line()])
    if not arguments.dry_run:
        with progress("Applying"):
            applying.carry_out(arguments.timeout)
    errors = list(problems(result.changes))
    for error in errors:
        output.error(error)
    if arguments.output == "json":
        output.json_document(result)
    else:
        output.report([outcome(result.changes, is_dry_run=arguments.dry_run)])
    return failed_if(errors or (arguments.check and fails_check(result)))


def _status(arguments: Namespace) -> int:
    from moorage.fleet.offline.status import fleet_status
    from moorage.fleet.report.text import fleet_status_report

    with progress("Reading", reads_stdin="-" in arguments.filename):
        result = fleet_status(_hub(arguments), _members(arguments))
    output.warnings(result.warnings)
    if arguments.output == "json":
        output.json_document(result)
    else:
        output.report(fleet_status_report(result))
    return ExitStatus.OK
