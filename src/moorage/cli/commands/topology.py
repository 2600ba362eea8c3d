"""Print the network as gangs see it: each domain with its nodes, and its free and allocatable CPU, memory and GPUs."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

SUMMARY = "show the tree of zones, racks and nodes, with what is free in each"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json", "html")
    flags.add_input(parser)
    flags.add_scheduler(parser, seed=False)


def run(arguments: Namespace) -> int:
    from moorage.planning.network import network_of
    from moorage.planning.world import configured_world
    from moorage.report.network import network_report

    with progress("Reading", reads_stdin="-" in arguments.filename):
        world = configured_world(flags.load_input(arguments), **flags.scheduler_options(arguments))
        result = network_of(world)
    if arguments.output == "html":
        from moorage.report.page.pictures import topology_picture

        output.page(topology_picture(result, world))
    else:
        output.answer(result, arguments.output, lambda: network_report(result, wide=arguments.output == "wide"))
    return ExitStatus.OK
