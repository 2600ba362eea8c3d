"""Lose each node, rack and zone in turn, and rank those whose loss leaves pods without a node."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags
from moorage.cli.check import Check, add_check
from moorage.cli.progress import progress

SUMMARY = "find the nodes, racks and zones that the cluster cannot afford to lose"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json", "markdown")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="LEVEL|LABEL",
        help="node, rack, zone, region or any node label; repeats (default: every level of the topology)",
    )
    add_check(parser, "plan --check would pass, and no one loss strands a pod, stops a service or destroys anything")
    flags.add_what_if(parser)
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.plan import answer
    from moorage.planning.weak_points import checked_resilience, unchecked_resilience
    from moorage.report.disruption import resilience_report

    check = Check("resilience", arguments)
    with progress("Trying losses", reads_stdin="-" in arguments.filename) as advance:
        question = flags.question(arguments, advance)
        outcome = answer(question, flags.added_nodes(arguments))
        analysis = checked_resilience if check.reads_findings else unchecked_resilience
        result = analysis(question, outcome, arguments.by)
    return check.answer(result, lambda: resilience_report(result, wide=arguments.output == "wide"))
