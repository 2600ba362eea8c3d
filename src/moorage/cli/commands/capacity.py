"""Count how many more replicas of a workload fit after the plan, without preempting, and say what runs out first."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import failed_if
from moorage.cli.progress import progress

SUMMARY = "count how many more replicas of a workload fit"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workload", metavar="KIND/NAME", help="such as deploy/web, sts/db, lws/llm, job/train or pod/x")
    flags.add_output(parser, "table", "json")
    parser.add_argument(
        "--check",
        nargs="?",
        const=1,
        type=flags.number(1),
        metavar="N",
        help="exit with status 1 unless N more fit (default: 1) and plan --check would pass",
    )
    flags.add_what_if(parser)
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.capacity import headroom, workload_to_count
    from moorage.planning.plan import answer
    from moorage.report.capacity import capacity_report
    from moorage.report.plan import fails_check

    required = arguments.check or 0
    with progress("Counting", reads_stdin="-" in arguments.filename) as advance:
        question = flags.question(arguments, advance)
        workload = workload_to_count(question.source, arguments.workload)
        outcome = answer(question, flags.added_nodes(arguments))
        result = headroom(outcome, workload, required)
    output.answer(result, arguments.output, lambda: capacity_report(result, arguments.check))
    return failed_if(required and (result.more < required or fails_check(outcome.plan)))
