"""`moorage fleet run`."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, service_flags

_FAILOVER_SECONDS = 60


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_connection(parser, "hub")
    group = parser.add_argument_group("members")
    for flag, value, text in (
        ("--member", "KUBECONFIG", "that file's current context, in place of a Cluster's Secret"),
        ("--member-context", "CONTEXT", "that context of the hub's kubeconfig"),
    ):
        group.add_argument(
            flag, action="append", default=[], type=flags.named, metavar=f"NAME={value}", help=f"{text}; repeats"
        )
    flags.add_failover_after(group, _FAILOVER_SECONDS)
    parser.set_defaults(failover_after=_FAILOVER_SECONDS)
    flags.add_fleet_name(group)
    flags.add_latency(group)
    flags.add_scheduler(parser)
    service_flags.add_service(parser)


def run(arguments: Namespace) -> int:
    import logging

    from moorage.api.config import LeaderElection
    from moorage.config.settings import load_settings
    from moorage.fleet.control.controller import Options
    from moorage.fleet.live.run import CONTROLLER_NAME, FleetSetup, run_fleet
    from moorage.fleet.offline.latency import read_latency
    from moorage.fleet.offline.surveyor import Surveyor
    from moorage.kube.connection import Connection
    from moorage.live.run import Lease

    service_flags.start_logging(arguments)
    settings, warnings = load_settings(**flags.scheduler_options(arguments))
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)
    election, lease = service_flags.election(arguments, LeaderElection()), None
    if election.leader_elect:
        lease = Lease(election.resource_namespace or "kube-system", election.resource_name or CONTROLLER_NAME, election)
    hub, members = Connection.load(arguments.kubeconfig, arguments.context), flags.member_connections(arguments)
    options = Options(arguments.fleet_name, arguments.failover_after, members.keys(), read_latency(arguments.latency))
    setup = FleetSetup(hub, members, options, Surveyor(settings, arguments.seed))
    return run_fleet(setup, lease, service_flags.address(arguments))
