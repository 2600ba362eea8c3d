"""Place every pod that needs a node: the pending pods in the input, and those that its workloads still lack."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import failed_if
from moorage.cli.progress import progress

SUMMARY = "show where each pod would land, and what stays pending"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json", "html")
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit with status 1 if a pod stays pending, a workload is unplanned, a drain blocks or a roll-out stalls",
    )
    flags.add_what_if(parser)
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.plan import answer
    from moorage.report.plan import fails_check, plan_report

    with progress("Planning", reads_stdin="-" in arguments.filename) as advance:
        outcome = answer(flags.question(arguments, advance), flags.added_nodes(arguments))
    result = outcome.plan
    if arguments.output == "html":
        from moorage.report.page.pictures import plan_picture

        output.page(plan_picture(outcome))
    else:
        output.answer(result, arguments.output, lambda: plan_report(result, wide=arguments.output == "wide"))
    return failed_if(arguments.check and fails_check(result))
