"""Print the configuration in effect as KubeSchedulerConfiguration v1. This migrates an older file or a Policy."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import ExitStatus

SUMMARY = "print the scheduler configuration in effect"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "yaml", "json")
    flags.add_scheduler(parser, seed=False)
    parser.add_argument("--secrets", action="store_true", help="print keys, passwords and tokens too")


def run(arguments: Namespace) -> int:
    from moorage.api.config.redaction import placeholders, redacted
    from moorage.config.settings import effective_configuration

    document, warnings = effective_configuration(**flags.scheduler_options(arguments))
    if not arguments.secrets:
        document = redacted(document)
        warnings += [f"{field} is redacted; to migrate a file, add --secrets" for field in placeholders(document)]
    output.warnings(warnings)
    if arguments.output == "json":
        output.json_document(document)
    else:
        from moorage.cli.manifest_output import print_yaml

        print_yaml([document])
    return ExitStatus.OK
