"""Count how many of a workload's groups fit at each tier of the cluster as it stands, and give the setting to use."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

SUMMARY = "find the tightest topology that a workload can ask for"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "workload",
        nargs="?",
        metavar="KIND/NAME",
        help="lws/NAME, vcjob/NAME, podgroup/NAME or job/NAME (default: the only such workload)",
    )
    flags.add_output(parser, "table", "json")
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.recommend import recommend
    from moorage.report.gangs import recommendation_report

    with progress("Counting", reads_stdin="-" in arguments.filename):
        result = recommend(
            flags.load_input(arguments), arguments.workload, **flags.scheduler_options(arguments), seed=arguments.seed
        )
    output.answer(result, arguments.output, lambda: recommendation_report(result))
    return ExitStatus.OK
