"""Lose each node, rack and zone in turn, and rank those whose loss leaves pods without a node."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import failed_if
from moorage.cli.progress import progress

SUMMARY = "find the nodes, racks and zones that the cluster cannot afford to lose"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="LEVEL|LABEL",
        help="node, rack, zone, region or any node label; repeats (default: every level of the topology)",
    )
    parser.add_argument(
        "--check", action="store_true", help="exit with status 1 if a loss strands a pod, or plan --check would fail"
    )
    flags.add_what_if(parser)
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.plan import answer
    from moorage.planning.resilience import resilience
    from moorage.report.disruption import resilience_report
    from moorage.report.plan import fails_check

    with progress("Trying losses", reads_stdin="-" in arguments.filename) as advance:
        question = flags.question(arguments, advance)
        outcome = answer(question, flags.added_nodes(arguments))
        result = resilience(question, outcome, arguments.by)
    output.answer(result, arguments.output, lambda: resilience_report(result, wide=arguments.output == "wide"))
    return failed_if(arguments.check and (fails_check(outcome.plan) or any(each.stranding for each in result.levels)))
