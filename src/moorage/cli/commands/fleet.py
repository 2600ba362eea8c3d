"""Divide workloads between clusters, and keep them placed."""

from __future__ import annotations

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.api.errors import InputError
from moorage.api.names import is_label_value
from moorage.cli import flags, output, prometheus_flags, service_flags
from moorage.cli.check import Check, add_check
from moorage.cli.commands import fleet_membership
from moorage.cli.output import ExitStatus, failed_if
from moorage.cli.progress import progress

if TYPE_CHECKING:
    from argparse import _ActionsContainer

    from moorage.fleet.offline.members import MemberSource
    from moorage.fleet.offline.plan import FleetPlanning
    from moorage.kube.connection import Connection
    from moorage.planning.inputs import Input

SUMMARY = "divide workloads between clusters, and keep them placed"
_FAILOVER_SECONDS = 60


def add_arguments(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[Namespace], int], text: str) -> ArgumentParser:
        added = commands.add_parser(name, help=text, description=f"{text.capitalize()}.", allow_abbrev=False)
        added.set_defaults(fleet_command=action)
        return added

    plan = command("plan", _plan, "decide which clusters get each workload, and prove that it fits their nodes")
    _add_plan_options(plan, "html")
    _add_offline_options(plan)
    flags.add_kinds(_add_members(plan))
    flags.add_scheduler(plan)

    apply = command("apply", _apply, "make the plan, show what it changes in each live member, and apply it")
    _add_plan_options(apply)
    _add_apply_options(apply)
    flags.add_kinds(_add_members(apply, offers_dumps=False))
    flags.add_scheduler(apply)

    status = command("status", _status, "show what each cluster has, uses and has free, and what it costs")
    flags.add_output(status, "table", "json")
    _add_members(status)

    _add_run_options(command("run", _run, "keep the members in step with a hub, through outages"))
    fleet_membership.add_commands(command)


def run(arguments: Namespace) -> int:
    return int(arguments.fleet_command(arguments))


def _add_plan_options(parser: ArgumentParser, *formats: str) -> None:
    flags.add_output(parser, "table", "wide", "json", *formats, "markdown")
    add_check(parser, "every workload runs as its policy asks")
    _add_latency(parser)
    prometheus_flags.add_prometheus(parser)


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
    _add_fleet_name(parser)
    parser.add_argument(
        "--timeout",
        type=flags.seconds,
        default=300,
        metavar="DURATION",
        help="how long a move waits for its new replicas: 90, 90s or 2m (default: 5m)",
    )


def _add_members(parser: ArgumentParser, *, offers_dumps: bool = True) -> _ActionsContainer:
    """Returns the group of the input's flags."""
    parser.set_defaults(kinds=[])
    group = parser.add_argument_group("members")
    dump = "a dump of a member: a file or a folder. A name given again adds to it"
    _add_member(group, "--cluster", "PATH", dump if offers_dumps else None)
    _add_member(group, "--member", "KUBECONFIG", "a live member: that file's current context")
    _add_member(group, "--member-context", "CONTEXT", "a live member: that context of the kubeconfig")
    group.add_argument(
        "--kubeconfig", metavar="FILE", help="for --member-context (default: $KUBECONFIG, else ~/.kube/config)"
    )
    return flags.add_files(parser)


def _add_member(group: _ActionsContainer, flag: str, value: str, text: str | None) -> None:
    shown = f"{text}; repeats" if text else SUPPRESS
    group.add_argument(flag, action="append", default=[], type=_named, metavar=f"NAME={value}", help=shown)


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
                load,
                *dumps.get(name, ()),
                recursive=True,
                live=True,
                kubeconfig=kubeconfig,
                context=contexts.get(name),
                kinds=arguments.kinds,
            )
        else:
            members[name] = load(*dumps[name], recursive=True, kinds=arguments.kinds)
    if not members:
        raise InputError(
            "no members: give each with --cluster NAME=PATH, --member NAME=KUBECONFIG or --member-context NAME=CONTEXT"
        )
    return members


def _connections(arguments: Namespace) -> dict[str, Connection]:
    advice = "give each member with --member NAME=KUBECONFIG or --member-context NAME=CONTEXT"
    if arguments.cluster:
        raise InputError(f"--cluster {arguments.cluster[0][0]} is a dump, to which nothing can be applied: {advice}")
    if not (connections := _member_connections(arguments)):
        raise InputError(f"no members: {advice}")
    return connections


def _require_workloads(arguments: Namespace) -> None:
    if not arguments.filename:
        raise InputError("no workloads: give them, their policies and any Cluster objects with -f")


def _hub(arguments: Namespace) -> Input:
    from moorage.planning.inputs import load

    return load(
        *arguments.filename, recursive=arguments.recursive, namespace=arguments.namespace, kinds=arguments.kinds
    )


def _plan(arguments: Namespace) -> int:
    from moorage.fleet.offline.folders import written_in
    from moorage.fleet.offline.latency import read_latency
    from moorage.fleet.offline.plan import FleetPlanning
    from moorage.fleet.report.text import fleet_plan_report

    check = Check("fleet plan", arguments)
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
            ask=prometheus_flags.asker(arguments),
            seed=arguments.seed,
            **flags.scheduler_options(arguments),
        )
        result = planning.result()
    if arguments.out:
        result.warnings += _write_folders(planning, arguments)
    if arguments.output == "html":
        from moorage.fleet.report.picture import fleet_picture

        return check.conclude(result, lambda: output.page(fleet_picture(result, planning)))
    return check.answer(result, lambda: fleet_plan_report(result, wide=arguments.output == "wide"))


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
    from moorage.fleet.report.text import changes_report, fleet_plan_report, outcome, problems
    from moorage.report.text import Line, paragraphs

    check = Check("fleet apply", arguments)
    _require_workloads(arguments)
    connections = _connections(arguments)
    with progress("Planning", reads_stdin="-" in arguments.filename):
        applying = FleetApply(
            _hub(arguments),
            connections,
            arguments.fleet_name,
            latency=read_latency(arguments.latency),
            ask=prometheus_flags.asker(arguments),
            seed=arguments.seed,
            **flags.scheduler_options(arguments),
        )
    result = applying.result
    output.warnings(result.warnings)
    plan = fleet_plan_report(result, wide=arguments.output == "wide")
    lines = [*paragraphs([plan, changes_report(result.changes)]), Line()]
    if arguments.output in ("table", "wide"):
        output.report(lines)
        lines = []
    if not arguments.dry_run:
        with progress("Applying"):
            applying.carry_out(arguments.timeout)
    errors = list(problems(result.changes))
    for error in errors:
        output.error(error.message)
    result.findings += errors
    status = check.answer_without_warnings(
        result, lambda: [*lines, outcome(result.changes, is_dry_run=arguments.dry_run)]
    )
    return failed_if(errors or status)


def _status(arguments: Namespace) -> int:
    from moorage.fleet.offline.status import fleet_status
    from moorage.fleet.report.text import fleet_status_report

    with progress("Reading", reads_stdin="-" in arguments.filename):
        result = fleet_status(_hub(arguments), _members(arguments))
    output.answer(result, arguments.output, lambda: fleet_status_report(result))
    return ExitStatus.OK


def _add_run_options(parser: ArgumentParser) -> None:
    flags.add_connection(parser, "hub")
    group = parser.add_argument_group("members")
    _add_member(group, "--member", "KUBECONFIG", "that file's current context, in place of a Cluster's Secret")
    _add_member(group, "--member-context", "CONTEXT", "that context of the hub's kubeconfig")
    flags.add_failover_after(group, _FAILOVER_SECONDS)
    parser.set_defaults(failover_after=_FAILOVER_SECONDS)
    _add_fleet_name(group)
    flags.add_kinds(group)
    _add_latency(group)
    prometheus_flags.add_prometheus(parser, polls=True)
    flags.add_scheduler(parser)
    service_flags.add_service(parser)


def _run(arguments: Namespace) -> int:
    import logging

    from moorage.api.config.model import LeaderElection
    from moorage.config.settings import load_settings
    from moorage.fleet.control.controller import Options
    from moorage.fleet.live.run import CONTROLLER_NAME, FleetSetup, run_fleet
    from moorage.fleet.offline.latency import read_latency
    from moorage.fleet.offline.surveyor import Surveyor
    from moorage.kube.connection import Connection
    from moorage.live.service import Lease
    from moorage.manifests.kind_files import read_kinds

    service_flags.start_logging(arguments)
    prometheus = prometheus_flags.server(arguments)
    settings, warnings = load_settings(**flags.scheduler_options(arguments))
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)
    election, lease = service_flags.election(arguments, LeaderElection()), None
    if election.leader_elect:
        lease = Lease(election.resource_namespace or "kube-system", election.resource_name or CONTROLLER_NAME, election)
    hub, members = Connection.load(arguments.kubeconfig, arguments.context), _member_connections(arguments)
    options = Options(arguments.fleet_name, arguments.failover_after, members.keys(), read_latency(arguments.latency))
    options = options._replace(
        max_sample_age=prometheus.max_age if prometheus else None, kinds=read_kinds(arguments.kinds)
    )
    setup = FleetSetup(hub, members, options, Surveyor(settings, arguments.seed), prometheus)
    return run_fleet(setup, lease, service_flags.address(arguments))


def _named(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    # The name becomes a folder's.
    if not value or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise ArgumentTypeError(f"expected NAME=VALUE, with a name of letters, digits, '.', '_' and '-'; got {text!r}")
    return name, value


def _add_latency(parser: _ActionsContainer) -> None:
    text = "a CSV matrix of round trips between regions, in ms; repeats"
    parser.add_argument("--latency", action="append", default=[], metavar="FILE", help=text)


def _add_fleet_name(parser: _ActionsContainer) -> None:
    text = "marks what this fleet owns in the members (default: default)"
    parser.add_argument("--fleet-name", type=_label_value, default="default", metavar="NAME", help=text)


def _member_connections(arguments: Namespace) -> dict[str, Connection]:
    from moorage.kube.connection import Connection

    files, contexts = flags.once("--member", arguments.member), flags.once("--member-context", arguments.member_context)
    connections = {}
    for name in sorted(files | contexts):
        try:
            connections[name] = Connection.load(files.get(name, arguments.kubeconfig), contexts.get(name))
        except InputError as error:
            raise InputError(f"cluster {name}: {error}") from None
    return connections


def _label_value(text: str) -> str:
    if not text or not is_label_value(text):
        raise ArgumentTypeError(f"expected a label's value: up to 63 letters, digits, '.', '_' and '-'; got {text!r}")
    return text
