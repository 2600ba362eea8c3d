"""Play a trace of jobs on the cluster and its queues, and report use and waits: one run for each configuration."""

from argparse import ArgumentParser, Namespace

from moorage.api.errors import InputError
from moorage.cli import choices, flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

SUMMARY = "show how long a trace's jobs would wait, under one or several configurations"


def add_arguments(parser: ArgumentParser) -> None:
    text = "the jobs: a CSV, the output of Slurm's sacct, a dump of finished Jobs, or - for standard input"
    parser.add_argument("--trace", required=True, metavar="FILE", help=text)
    flags.add_output(parser, "table", "json", "html")
    flags.add_input(parser)
    choices.add_choices(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.playback import play_under
    from moorage.report.playback import playback_report

    if arguments.trace == "-" and "-" in arguments.filename:
        raise InputError("--trace and -f cannot both read standard input")
    named = choices.by_name(arguments.choices or [choices.DEFAULT])
    with progress("Replaying", reads_stdin="-" in (arguments.trace, *arguments.filename)) as advance:
        result = play_under(choices.questions(arguments, named, advance), arguments.trace)
    if arguments.output == "html":
        from moorage.report.page.timeline import timeline_page

        output.warnings(result.warnings)
        output.html(timeline_page(result))
    else:
        output.answer(result, arguments.output, lambda: playback_report(result))
    return ExitStatus.OK
