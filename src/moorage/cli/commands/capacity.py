"""Count how many more replicas of a workload fit after the plan, without preempting, and say what runs out first."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags
from moorage.cli.check import Check, add_check
from moorage.cli.progress import progress

SUMMARY = "count how many more replicas of a workload fit"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workload", metavar="KIND/NAME", help="such as deploy/web, sts/db, lws/llm, job/train or pod/x")
    flags.add_output(parser, "table", "json", "markdown")
    question = "N more fit (default: 1) and plan --check would pass"
    add_check(parser, question, nargs="?", const=1, type=flags.number(1), metavar="N")
    flags.add_what_if(parser)
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.capacity import headroom, workload_to_count
    from moorage.planning.plan import answer
    from moorage.report.capacity import capacity_report

    check, required = Check("capacity", arguments), arguments.check or 0
    with progress("Counting", reads_stdin="-" in arguments.filename) as advance:
        question = flags.question(arguments, advance)
        workload = workload_to_count(question.source, arguments.workload)
        outcome = answer(question, flags.added_nodes(arguments))
        result = headroom(outcome, workload, required)
    return check.answer(result, lambda: capacity_report(result, arguments.check))
