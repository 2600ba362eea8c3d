"""Judge a pod or a gang, or each pending one, alone against the input as it stands: nothing is placed or preempted."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.exit_status import ExitStatus
from moorage.cli.one_shot import skip_garbage_collection
from moorage.cli.progress import progress

SUMMARY = "show how each node scores for a pod, or what blocks a pod or a gang"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "pod",
        nargs="?",
        metavar="POD|GANG",
        help="[KIND/][NAMESPACE/]NAME, such as web-0, pod/x, gang/llm-0 or lws/llm (default: all that is pending)",
    )
    flags.add_output(parser, "table", "wide", "json", "html")
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    skip_garbage_collection()
    from moorage.planning.configured import configured_world
    from moorage.planning.explain import explain_in
    from moorage.report.explain import explain_report

    with progress("Judging nodes", reads_stdin="-" in arguments.filename):
        source = flags.load_input(arguments)
        world = configured_world(source, **flags.scheduler_options(arguments), seed=arguments.seed)
        result = explain_in(world, arguments.pod, source._namespace)
    output.warnings(result.warnings)
    if arguments.output == "json":
        output.json_document(result)
    elif arguments.output == "html":
        from moorage.report.page import explain_page

        output.page(explain_page(result, world))
    else:
        output.report(explain_report(result, wide=arguments.output == "wide"))
    return ExitStatus.OK
