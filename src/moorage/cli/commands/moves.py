"""Find few evictions, each with room at its turn, that let a workload fit or that empty nodes. Nothing is evicted."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from moorage.api.errors import InputError
from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.cli.progress import progress

if TYPE_CHECKING:
    from moorage.planning.moves import Onlooker
    from moorage.planning.moves_results import Moves
    from moorage.planning.plan import Question

SUMMARY = "find the moves that make room for a workload, let nodes go, or replace a pool"
_GOES_WITH = {"price": "shrink", "survive": "shrink", "surge": "replace", "unavailable": "replace", "with": "replace"}


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_output(parser, "table", "wide", "json", "html", "markdown")
    asked = parser.add_argument_group("question").add_mutually_exclusive_group(required=True)
    asked.add_argument("--for", metavar="KIND/NAME", help="make room for a waiting pod, gang or workload")
    asked.add_argument("--shrink", action="store_true", help="empty as many nodes as can go, or the dearest")
    asked.add_argument("--replace", metavar="NODE|SELECTOR", help="replace these nodes in waves")

    group = parser.add_argument_group("with --shrink")
    text = "by the hour, of a node, an instance type, nodes with a label KEY=VALUE, or a unit of a resource; repeats"
    group.add_argument("--price", action="append", default=[], type=_price, metavar="WHAT=PRICE", help=text)
    text = "keep room for the loss of any one node, rack, zone or domain of a label; repeats"
    group.add_argument("--survive", action="append", default=[], metavar="LEVEL|LABEL", help=text)

    group = parser.add_argument_group("with --replace")
    text = "new nodes that come before their old ones go, in each wave (default: 1)"
    group.add_argument("--surge", type=flags.number(0), metavar="N", help=text)
    text = "old nodes that go before their new ones come, in each wave (default: 0, or 1 without a surge)"
    group.add_argument("--unavailable", type=flags.number(0), metavar="N", help=text)
    group.add_argument("--with", metavar="NODE", help="the new nodes are like this one (default: like the old ones)")
    flags.add_input(parser)
    flags.add_scheduler(parser)


def _price(text: str) -> tuple[str, str]:
    what, _, price = text.rpartition("=")
    with suppress(ValueError):
        if what and 0 <= float(price) < inf:
            return what, price
    raise ArgumentTypeError(f"expected WHAT=PRICE with a price of at least 0, such as m5.large=0.1; got {text!r}")


def run(arguments: Namespace) -> int:
    from moorage.report.moves import headline, moves_report

    _check(arguments)
    page = None
    if arguments.output == "html":
        from moorage.report.page.before_after import BeforeAndAfter

        page = BeforeAndAfter()
    with progress("Searching", reads_stdin="-" in arguments.filename):
        result = _answer(arguments, _question(arguments), page.note_before if page else None)
    if page:
        output.page(page.picture(result))
    elif arguments.output == "markdown":
        from moorage.report.findings import summary_comment

        output.warnings(result.warnings)
        output.markdown(summary_comment("moves", headline(result), result.warnings, moves_report(result)))
    else:
        output.answer(result, arguments.output, lambda: moves_report(result, wide=arguments.output == "wide"))
    return ExitStatus.OK


def _check(arguments: Namespace) -> None:
    given = vars(arguments)
    for flag, question in _GOES_WITH.items():
        if given[flag] not in (None, []) and given[question] in (None, False):
            raise InputError(f"--{flag} goes with --{question}")
    if arguments.surge == arguments.unavailable == 0:
        raise InputError("--surge and --unavailable are both 0, so no node could be replaced")
    if given["for"] == "":
        raise InputError("--for is empty: name a pod, a gang or a workload")


def _question(arguments: Namespace) -> Question:
    from moorage.config.settings import load_settings
    from moorage.planning.plan import Question

    source = flags.load_input(arguments)
    settings, warnings = load_settings(**flags.scheduler_options(arguments), fetch_config_map=source._fetch_config_map)
    return Question(source, settings, warnings, arguments.seed)


def _answer(arguments: Namespace, question: Question, onlooker: Onlooker | None) -> Moves:
    given = vars(arguments)
    if arguments.shrink:
        from moorage.planning.shrinking import moves_to_shrink

        prices = {what: float(price) for what, price in flags.once("--price", arguments.price).items()}
        return moves_to_shrink(question, prices, arguments.survive, onlooker)
    if arguments.replace is None:
        from moorage.planning.moves import moves_for

        return moves_for(question, given["for"], onlooker)

    from moorage.planning.replacement import Pace, moves_to_replace

    surge = 1 if arguments.surge is None else arguments.surge
    pace = Pace(surge, int(not surge) if arguments.unavailable is None else arguments.unavailable)
    return moves_to_replace(question, arguments.replace, pace, given["with"], onlooker)
