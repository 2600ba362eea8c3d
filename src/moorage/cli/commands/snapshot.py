"""Print what scheduling needs of a cluster or a dump, as a Kubernetes List that `plan -f` and `explain -f` read.
It holds no environment variables, commands, secrets, managed fields or last-applied annotations."""

from argparse import ArgumentParser, Namespace

from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

SUMMARY = "save what scheduling needs of a cluster, without its secrets"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "json", "yaml")
    parser.add_argument(
        "--keep-annotation",
        action="append",
        default=[],
        metavar="PATTERN",
        help="also keep these annotations, such as 'example.com/*' for a plugin of your own; repeats",
    )
    flags.add_input(parser)


def run(arguments: Namespace) -> int:
    from moorage.planning.snapshot import snapshot

    with progress("Reading", reads_stdin="-" in arguments.filename):
        manifests = flags.load_input(arguments)._manifests
        document = snapshot(manifests, arguments.keep_annotation)
    output.warnings(manifests.warnings)
    if arguments.output == "json":
        output.json_document(document)
    else:
        from moorage.cli.manifest_output import print_yaml

        print_yaml([document])
    return ExitStatus.OK
