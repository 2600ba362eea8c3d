"""The flag that `run` and `install` share for a shadow."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup

_USUAL = "default-scheduler,volcano"


def _names(text: str) -> list[str]:
    import re

    from moorage.api.names import DNS_SUBDOMAIN

    for name in (names := text.split(",")):
        if not re.fullmatch(DNS_SUBDOMAIN, name):
            raise ArgumentTypeError(f"expected schedulers' names, with commas between; got {name!r}")
    return names


def add_shadow(parser: ArgumentParser | _ArgumentGroup, what: str) -> None:
    parser.add_argument(
        "--shadow",
        nargs="?",
        action="append",
        type=_names,
        const=_USUAL,
        metavar="NAME,...",
        help=f"{what} (with no NAME: {_USUAL})",
    )


def shadowed(arguments: Namespace) -> list[str]:
    return list(dict.fromkeys(name for names in vars(arguments).get("shadow") or () for name in names))
