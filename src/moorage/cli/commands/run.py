"""Schedule the pods of a real cluster that name this scheduler, until SIGTERM."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import cache
from typing import TYPE_CHECKING, Any

from moorage.cli import flags, service_flags, shadow_flags

if TYPE_CHECKING:
    from collections.abc import Mapping

SUMMARY = "schedule a real cluster"
_PATIENCE_SECONDS = 30


def _patience(text: str) -> float:
    from moorage.api.durations import duration_seconds

    try:
        seconds = duration_seconds(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if seconds <= 0:
        raise ArgumentTypeError(f"expected more than 0; got {text!r}")
    return seconds


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler-name",
        metavar="NAME",
        help="the schedulerName to serve, and the Lease's name (default: the configuration's, else moorage)",
    )
    shadow_flags.add_shadow(parser, "write nothing, and report where Moorage would differ from these schedulers")
    parser.add_argument(
        "--shadow-patience",
        type=_patience,
        metavar="DURATION",
        help=f"how long they may leave pending what Moorage would place (default: {_PATIENCE_SECONDS}s)",
    )
    flags.add_connection(parser)
    flags.add_scheduler(parser)
    service_flags.add_service(parser)


def run(arguments: Namespace) -> int:
    import gc
    import logging

    gc.disable()  # What is imported stays, so looking for cycles in it would only cost time.
    from msgspec.structs import replace

    from moorage.api.config.redaction import placeholders
    from moorage.api.config.writing import to_v1
    from moorage.api.errors import InputError
    from moorage.config.settings import load_settings, named
    from moorage.kube.connection import Connection
    from moorage.live.scheduler import run_scheduler

    shadowed = shadow_flags.shadowed(arguments)
    if arguments.shadow_patience and not shadowed:
        raise InputError("--shadow-patience needs --shadow")
    if shadowed and (arguments.scheduler_name or arguments.leader_elect):
        flag = "--scheduler-name" if arguments.scheduler_name else "--leader-elect"
        raise InputError(f"--shadow does not take {flag}: a shadow serves no name and holds no Lease")
    service_flags.start_logging(arguments)
    connect = cache(lambda kubeconfig: Connection.load(kubeconfig, arguments.context))

    def fetch_config_map(namespace: str, name: str) -> Mapping[str, Any]:
        from moorage.config.files import ConfigurationFile
        from moorage.kube.cluster import config_map_fetcher

        kubeconfig = arguments.kubeconfig or ConfigurationFile(arguments.config, None).kubeconfig
        return config_map_fetcher(connect(kubeconfig))(namespace, name)

    settings, warnings = load_settings(
        **flags.scheduler_options(arguments), fetch_config_map=fetch_config_map, unnamed="moorage"
    )
    for field in placeholders(to_v1(settings.configuration)):
        raise InputError(f"{arguments.config}: {field}: it is redacted; `moorage config --secrets` prints it whole")
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)
    configuration = named(settings.configuration, arguments.scheduler_name)
    configuration = replace(
        configuration, leader_election=service_flags.election(arguments, configuration.leader_election)
    )
    connection = connect(arguments.kubeconfig or configuration.client_connection.kubeconfig or None)
    settings = settings._replace(configuration=configuration)
    address = service_flags.address(arguments)
    if not shadowed:
        return run_scheduler(connection, settings, arguments.seed, address)

    from moorage.cli import output
    from moorage.live.shadow.driver import run_shadow

    patience = arguments.shadow_patience or _PATIENCE_SECONDS
    status, summary = run_shadow(connection, settings, arguments.seed, address, shadowed, patience)
    output.report(summary)
    return status
