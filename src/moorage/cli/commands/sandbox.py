"""Run a real Kubernetes control plane on loopback, with simulated nodes and Moorage, until Ctrl-C or SIGTERM."""

from __future__ import annotations

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.api.errors import InputError
from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress
from moorage.report.text import Line, counted, visible

if TYPE_CHECKING:
    from moorage.sandbox.cluster import SchedulerProcess
    from moorage.sandbox.contents import Contents
    from moorage.sandbox.controlplane import ControlPlane
    from moorage.sandbox.fleet import Fleet, Region

SUMMARY = "start a throwaway cluster or fleet to try Moorage on"

_CHECK_SECONDS = 0.2
_FAILOVER_SECONDS = 10
_SHAPE = {"nodes": 16, "zones": 2, "racks": 2, "gpus": 8}


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(keeps_running=True)
    parser.add_argument("--kubeconfig-out", metavar="FILE", help="appears when the sandbox is ready, and ends with it")
    parser.add_argument(
        "--scheduler-name",
        metavar="NAME",
        help="the schedulerName to serve (default: default-scheduler, moorage and volcano)",
    )
    parser.add_argument("--no-scheduler", action="store_true", help="leave pods to a scheduler that you start")
    group = parser.add_argument_group("nodes")
    for flag, least, text in (
        ("nodes", 0, "how many to generate"),
        ("zones", 1, "zones that they are spread over"),
        ("racks", 1, "racks in each zone"),
        ("gpus", 0, "GPUs on each GPU node"),
    ):
        group.add_argument(f"--{flag}", type=flags.number(least), metavar="N", help=f"{text} (default: {_SHAPE[flag]})")
    group.add_argument("--gpu-nodes", type=flags.number(0), metavar="N", help="how many have GPUs (default: half)")
    group.add_argument(
        "--devices", action="store_true", help="publish the GPUs as devices to claim, in place of nvidia.com/gpu"
    )
    flags.add_paths(group, "take the nodes and running pods of a snapshot instead")
    flags.add_scheduler(parser)
    group = parser.add_argument_group("fleet")
    group.add_argument("--clusters", type=flags.number(1), metavar="N", help="start a hub and this many members")
    flags.add_failover_after(group, _FAILOVER_SECONDS)
    group.add_argument(
        "--no-controller", action="store_true", help="leave the hub to a fleet controller that you start"
    )
    group = parser.add_argument_group("the running fleet that $KUBECONFIG names")
    for flag, text in (("cut", "cut this cluster off from the fleet controller"), ("restore", "bring it back")):
        group.add_argument(f"--{flag}", action="append", default=[], metavar="NAME", help=f"{text}; repeats")


def run(arguments: Namespace) -> int:
    from moorage.sandbox.errors import SandboxError

    try:
        if arguments.cut or arguments.restore:
            _switch(arguments)
        else:
            with suppress(KeyboardInterrupt):
                (_serve_fleet if arguments.clusters else _serve)(arguments)
    except SandboxError as error:
        summary, *details = str(error).splitlines()
        output.error(summary)
        sys.stderr.writelines(f"  {visible(line)}\n" for line in details)
        return ExitStatus.FAILED
    return ExitStatus.OK


def _serve(arguments: Namespace) -> None:
    from moorage.sandbox.cluster import start_sandbox

    if arguments.no_controller or arguments.failover_after:
        raise InputError(f"{'--no-controller' if arguments.no_controller else '--failover-after'} needs --clusters")
    link, scheduler, contents = _unused_path(arguments.kubeconfig_out), _scheduler(arguments), _contents(arguments)
    output.warnings(contents.warnings)
    _prepare(scheduler)
    with ExitStack() as stack:
        with progress("Starting the sandbox"):
            sandbox = stack.enter_context(start_sandbox(contents, scheduler))
        output.report(_welcome(sandbox.plane, contents, scheduler))
        stack.enter_context(_published(sandbox.plane.kubeconfig, link))
        while True:
            sandbox.check()
            time.sleep(_CHECK_SECONDS)


def _serve_fleet(arguments: Namespace) -> None:
    from moorage.install.crds import crds
    from moorage.sandbox.fleet import start_fleet, start_fleet_controller
    from moorage.sandbox.switchboard import Switchboard

    link, scheduler, members = _unused_path(arguments.kubeconfig_out), _scheduler(arguments), _members(arguments)
    failover_seconds = None if arguments.no_controller else arguments.failover_after or _FAILOVER_SECONDS
    _prepare(scheduler)
    with ExitStack() as stack:
        with progress("Starting the sandbox"):
            fleet = stack.enter_context(start_fleet(members, scheduler, crds()))
            switchboard = stack.enter_context(closing(Switchboard(fleet.kubeconfig.parent, fleet.relays)))
            fleet.register_members()
            if failover_seconds:
                start_fleet_controller(fleet, failover_seconds)
        output.report(_fleet_welcome(fleet, failover_seconds))
        stack.enter_context(_published(fleet.kubeconfig, link))
        while True:
            fleet.check()
            switchboard.serve_one(_CHECK_SECONDS)


def _prepare(scheduler: SchedulerProcess | None) -> None:
    import signal

    from moorage.sandbox.binaries import kubernetes_binaries

    stops = (signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        # A second signal ends this process at once, and the guardians clear up.
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)
        raise KeyboardInterrupt

    output.warnings(scheduler.warnings if scheduler else ())
    for stop in stops:
        signal.signal(stop, interrupt)
    kubernetes_binaries(progress=sys.stderr.isatty())


def _switch(arguments: Namespace) -> None:
    from moorage.sandbox.switchboard import switch

    parser = ArgumentParser()
    add_arguments(parser)
    for name, default in vars(parser.parse_args([])).items():
        if name not in ("cut", "restore") and getattr(arguments, name) != default:
            raise InputError(
                f"--{name.replace('_', '-')} starts a sandbox, and --cut and --restore act on a running one"
            )
    if both := sorted({*arguments.cut} & {*arguments.restore}):
        raise InputError(f"--cut and --restore both name {both[0]}")
    switch(arguments.cut, arguments.restore)
    changes = ((arguments.cut, "is cut off from"), (arguments.restore, "can be reached by"))
    output.report(Line(f"{name} {state} the fleet controller.") for names, state in changes for name in names)


def _contents(arguments: Namespace, region: str = "") -> Contents:
    from moorage.manifests import read_manifests
    from moorage.sandbox.contents import generate_nodes, of_nodes, of_nodes_with_devices, of_snapshot

    given = {name: value for name in (*_SHAPE, "gpu_nodes") if (value := getattr(arguments, name)) is not None}
    if arguments.filename:
        if flag := next(iter(given), "devices" if arguments.devices else ""):
            raise InputError(f"--{flag.replace('_', '-')} is for generated nodes, and -f gives the nodes")
        return of_snapshot(read_manifests(arguments.filename, recursive=arguments.recursive))
    shape = _SHAPE | given
    count = shape.pop("nodes")
    if shape.setdefault("gpu_nodes", count // 2) > count:
        raise InputError(f"--gpu-nodes: there are only {count} nodes; raise --nodes")
    return (of_nodes_with_devices if arguments.devices else of_nodes)(generate_nodes(count, region=region, **shape))


def _members(arguments: Namespace) -> dict[Region, Contents]:
    from moorage.sandbox.fleet import REGIONS

    if arguments.clusters > len(REGIONS):
        raise InputError(f"--clusters: at most {len(REGIONS)}")
    if arguments.filename:
        raise InputError("-f gives the nodes of one cluster, and cannot be used with --clusters")
    if arguments.no_controller and arguments.failover_after:
        raise InputError("--no-controller cannot be used with --failover-after")
    return {each: _contents(arguments, each.name) for each in REGIONS[: arguments.clusters]}


def _scheduler(arguments: Namespace) -> SchedulerProcess | None:
    from moorage.sandbox.cluster import SchedulerProcess

    options = flags.scheduler_options(arguments) | {"name": arguments.scheduler_name}
    if not arguments.no_scheduler:
        return SchedulerProcess(**options, seed=arguments.seed)
    if any(options.values()):
        raise InputError("--no-scheduler cannot be used with --scheduler-name, --config, --preset or --plugin")
    return None


def _unused_path(name: str | None) -> Path | None:
    """A link that a killed sandbox left behind leads nowhere, and counts as unused."""
    if not name:
        return None
    if os.path.exists(name):  # noqa: PTH110 (Path.exists raises on some bad paths)
        raise InputError(f"--kubeconfig-out: {name} exists already, and is never overwritten")
    if not os.access(Path(name).parent, os.W_OK):
        raise InputError(f"--kubeconfig-out: {Path(name).parent} is not a folder that you can write to")
    return Path(name)


@contextmanager
def _published(kubeconfig: Path, link: Path | None) -> Iterator[None]:
    """A link appears whole, and leaves the credentials in the sandbox's private folder."""
    if link is None:
        yield
        return
    try:
        if link.is_symlink() and not link.exists():
            link.unlink()
        link.symlink_to(kubeconfig)
    except OSError as error:
        raise InputError(f"--kubeconfig-out: {link}: {error.strerror}") from None
    try:
        yield
    finally:
        link.unlink(missing_ok=True)


def _welcome(plane: ControlPlane, contents: Contents, scheduler: SchedulerProcess | None) -> list[Line]:
    from shlex import quote

    from moorage.api.node import Node

    names = f"Moorage schedules as {' and '.join(scheduler.names)}" if scheduler else "No scheduler runs"
    texts = [
        f"{names}. In another terminal:",
        "",
        f"  export KUBECONFIG={quote(str(plane.kubeconfig))}",
        f"  {quote(str(plane.binaries / 'kubectl'))} get nodes",
        "",
        f"Logs are in {plane.folder}. Ctrl-C ends the sandbox and deletes all of it.",
    ]
    if scheduler and scheduler.replaces_volcano:
        texts.insert(-1, "LeaderWorkerSets work here, and Moorage also takes the pods that ask for volcano.")
    count = len(contents.of(Node))
    return [Line(f"The sandbox is ready, with {counted(count, 'node')}.", "bold"), *map(Line, texts)]


def _fleet_welcome(fleet: Fleet, failover_seconds: float | None) -> list[Line]:
    from shlex import quote

    kubectl, first = quote(str(fleet.hub.plane.binaries / "kubectl")), fleet.members[0]
    if failover_seconds:
        controller = [f"Moorage places the hub's workloads, and fails over after {failover_seconds:g} s."]
    else:
        controller = ["No fleet controller runs. These reach each cluster through the link that --cut cuts:", ""]
        controller += [*(f"  {name}={fleet.relayed_kubeconfig(name)}" for name in fleet.clusters), ""]
    texts = [
        *controller,
        "In another terminal:",
        "",
        f"  export KUBECONFIG={quote(str(fleet.kubeconfig))}",
        f"  {kubectl} get clusters",
        f"  {kubectl} --context {first} get nodes",
        f"  moorage sandbox --cut {first}",
        f"  moorage sandbox --restore {first}",
        "",
        "Logs are in these folders. Ctrl-C ends the sandbox and deletes all of it.",
        "",
        *(f"  {name}: {each.plane.folder}" for name, each in fleet.clusters.items()),
    ]
    return [Line(f"The sandbox is ready, with the contexts {', '.join(fleet.clusters)}.", "bold"), *map(Line, texts)]
