"""Place every pod that needs a node: the pending pods in the input, and those that its workloads still lack."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.check import Check, add_check
from moorage.cli.memory import leave_to_the_system
from moorage.cli.progress import progress

SUMMARY = "show where each pod would land, and what stays pending"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json", "html", "markdown")
    add_check(parser, "every pod runs, every drain and roll-out ends, and nothing is destroyed")
    flags.add_what_if(parser)
    flags.add_input(parser)
    flags.add_scheduler(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.plan import answer
    from moorage.report.plan import plan_report

    check = Check("plan", arguments)
    with progress("Planning", reads_stdin="-" in arguments.filename) as advance:
        question = flags.question(arguments, advance)
        outcome = answer(question, flags.added_nodes(arguments))
    leave_to_the_system(question, outcome)
    result = outcome.plan
    if arguments.output == "html":
        from moorage.report.page.pictures import plan_picture

        return check.conclude(result, lambda: output.page(plan_picture(outcome, question.deletion)))
    return check.answer(result, lambda: plan_report(result, wide=arguments.output == "wide"))
