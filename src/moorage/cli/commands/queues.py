"""Print Kueue's, Volcano's and KAI's queues as they stand: quota, use, borrowing, and the work that waits."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

SUMMARY = "show the tree of queues, with quota, use, borrowing and waiting work"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json")
    flags.add_input(parser)
    flags.add_scheduler(parser, seed=False)


def run(arguments: Namespace) -> int:
    from moorage.planning.queues import queue_tree
    from moorage.report.queues import queues_report

    with progress("Reading", reads_stdin="-" in arguments.filename):
        result = queue_tree(flags.load_input(arguments), **flags.scheduler_options(arguments))
    output.answer(result, arguments.output, lambda: queues_report(result, wide=arguments.output == "wide"))
    return ExitStatus.OK
