"""Schedule the pods of a real cluster that name this scheduler, until SIGTERM."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import cache
from typing import TYPE_CHECKING, Any

from moorage.cli import flags, service_flags

if TYPE_CHECKING:
    from collections.abc import Mapping

SUMMARY = "schedule a real cluster"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler-name",
        metavar="NAME",
        help="the schedulerName to serve, and the Lease's name (default: the configuration's, else moorage)",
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
    return run_scheduler(connection, settings, arguments.seed, service_flags.address(arguments))
