"""`moorage fleet join` and `moorage fleet leave`."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from moorage.api.errors import InputError
from moorage.api.names import DNS_LABEL, DNS_SUBDOMAIN
from moorage.cli import flags, output
from moorage.cli.output import ExitStatus
from moorage.report.text import Line

if TYPE_CHECKING:
    from collections.abc import Coroutine

    from moorage.install.membership import Procedure
    from moorage.kube.connection import Connection

_SHORTEST_LIFETIME_SECONDS, _LONGEST_LIFETIME_SECONDS = 600, 365 * 24 * 3600


def add_commands(command: Callable[[str, Callable[[Namespace], int], str], ArgumentParser]) -> None:
    join = command("join", _join, "make a cluster a member, with the least rights and a token that is renewed")
    _add_common(join, "the member's name (default: CONTEXT)")
    join.add_argument("-n", "--namespace", metavar="NAME", help="for its account; must exist (default: kube-system)")
    text = "let the fleet place this kind too, such as rollouts.argoproj.io; repeats"
    join.add_argument("--resource", dest="resources", action="append", default=[], metavar="PLURAL.GROUP", help=text)
    join.add_argument("--server", metavar="URL", help="where the controller reaches it (default: as CONTEXT does)")
    join.add_argument("--token-lifetime", type=_lifetime, metavar="DURATION", help="10m or more (default: 168h)")

    leave = command("leave", _leave, "undo a join, and leave the member's workloads running")
    _add_common(leave, "the member's name (default: the one that it joined under)")
    leave.add_argument("--hub-only", action="store_true", help="for a member that is gone: do not contact it")


def _add_common(parser: ArgumentParser, name: str) -> None:
    parser.add_argument("member", metavar="CONTEXT", help="the member's context, as one of its administrators")
    parser.add_argument("--name", metavar="NAME", help=name)
    parser.add_argument("--member-kubeconfig", metavar="FILE", help="the file with CONTEXT (default: the hub's)")
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and write nothing")
    flags.add_connection(parser, "hub")


def _join(arguments: Namespace) -> int:
    from moorage.install.joining import Joining, Wishes
    from moorage.install.membership import side
    from moorage.install.parts import check_name
    from moorage.kube.kubeconfig import select

    name = arguments.member if arguments.name is None else arguments.name
    check_name("--name", name, DNS_SUBDOMAIN, 63)
    if arguments.namespace is not None:
        check_name("--namespace", arguments.namespace, DNS_LABEL, 63)
    wishes = Wishes(name, arguments.namespace, arguments.resources, arguments.server, arguments.token_lifetime)
    to_hub, to_member = _hub(arguments), _member(arguments)
    context = select(arguments.member_kubeconfig or arguments.kubeconfig, arguments.member)

    async def join() -> int:
        async with side("hub", to_hub) as hub, side("member", to_member) as member:
            procedure = await Joining(hub, member, context, wishes).plan()
            return await _carry_out(procedure, arguments, "has joined the fleet", "is a member already")

    return _run(join())


def _leave(arguments: Namespace) -> int:
    from contextlib import nullcontext

    from moorage.install.leaving import plan_leaving
    from moorage.install.membership import side

    advice = "; if it is gone for good, give --hub-only"
    to_hub, to_member = _hub(arguments), None if arguments.hub_only else _member(arguments)

    async def leave() -> int:
        async with (
            side("hub", to_hub) as hub,
            side("member", to_member, advice) if to_member else nullcontext() as member,
        ):
            procedure = await plan_leaving(hub, member, arguments.member, arguments.name)
            return await _carry_out(procedure, arguments, "has left the fleet", "is not a member")

    return _run(leave())


def _hub(arguments: Namespace) -> Connection:
    from moorage.kube.connection import Connection

    return Connection.load(arguments.kubeconfig, arguments.context)


def _member(arguments: Namespace) -> Connection:
    from moorage.kube.connection import Connection

    if not arguments.member:
        raise InputError("CONTEXT is empty")
    return Connection.load(arguments.member_kubeconfig or arguments.kubeconfig, arguments.member)


def _run(command: Coroutine[None, None, int]) -> int:
    import asyncio

    from moorage.kube.client import ApiError, Unreachable

    try:
        return asyncio.run(command)
    except (ApiError, Unreachable) as error:
        raise InputError(f"nothing was written: {error}") from None


async def _carry_out(procedure: Procedure, arguments: Namespace, done: str, needless: str) -> int:
    from moorage.kube.client import ApiError, Unreachable

    for step in procedure.steps:
        try:
            if not arguments.dry_run:
                await step.take()
        except (ApiError, Unreachable, InputError) as error:
            output.error(f"{step.text}: {error}. Run the command again to finish")
            return ExitStatus.FAILED
        output.report([Line(step.text)])
    output.warnings(procedure.warnings)
    if not procedure.steps:
        summary = f"{procedure.name} {needless}, and nothing was changed."
    else:
        summary = "This is a dry run, so nothing was written." if arguments.dry_run else f"{procedure.name} {done}."
    output.report([Line(summary, "bold"), *map(Line, procedure.outcome)])
    return ExitStatus.OK


def _lifetime(text: str) -> int:
    seconds = 24 * 3600 * int(text[:-1]) if re.fullmatch(r"[0-9]{1,9}d", text) else int(flags.seconds(text))
    if not _SHORTEST_LIFETIME_SECONDS <= seconds <= _LONGEST_LIFETIME_SECONDS:
        raise ArgumentTypeError(f"expected a duration from 10m, the least that a server grants, to 365d; got {text!r}")
    return seconds
