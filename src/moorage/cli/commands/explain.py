"""Judge a pod, a gang, a workload or each pending pod alone against the input: nothing is placed or preempted."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

SUMMARY = "show how each node scores for a pod, or what blocks a pod or a gang"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "pod",
        nargs="?",
        metavar="POD|GANG|WORKLOAD",
        help="[KIND/][NAMESPACE/]NAME, such as web-0, deploy/web or gang/llm-0 (default: all that is pending)",
    )
    flags.add_output(parser, "table", "wide", "json", "html")
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.explain import explain_with_world
    from moorage.report.explain import explain_report

    with progress("Judging nodes", reads_stdin="-" in arguments.filename):
        source = flags.load_input(arguments)
        options = flags.scheduler_options(arguments)
        result, world = explain_with_world(source, arguments.pod, **options, seed=arguments.seed)
    if arguments.output == "html":
        from moorage.report.page.pictures import explain_picture

        output.page(explain_picture(result, world))
    else:
        output.answer(result, arguments.output, lambda: explain_report(result, wide=arguments.output == "wide"))
    return ExitStatus.OK
