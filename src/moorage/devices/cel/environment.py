"""The two environments: one that checks an expression against Kubernetes' types, and one that runs it."""

import re
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

import msgspec
from cel_expr_python import cel

from moorage.devices.cel import library

PREFIX = "@kubernetes_"
"""Of the library's functions at run time, where some of their names are the runtime's own."""

_NUMBERS = ("int", "uint", "double")
_ORDERED = [
    *product(_NUMBERS, repeat=2),
    *((each,) * 2 for each in ("bool", "string", "bytes", "timestamp", "duration")),
]
_PRINTABLE = (*_NUMBERS, "bool", "string", "bytes", "timestamp", "duration", library.IP, library.CIDR)
# The checker cannot add overloads to a function that it has, so these are declared anew.
_STANDARD = {
    **dict.fromkeys(("_<_", "_<=_", "_>_", "_>=_"), " ".join(f"({left},{right})bool" for left, right in _ORDERED)),
    "string": " ".join(f"({each})string" for each in _PRINTABLE),
}
_STRINGS = {
    **dict.fromkeys(("lowerAscii", "upperAscii", "trim"), "string:()string"),
    "charAt": "string:(int)string",
    "format": "string:([dyn])string",
    "join": "[string]:()string [string]:(string)string",
    "replace": "string:(string,string)string string:(string,string,int)string",
    "split": "string:(string)[string] string:(string,int)[string]",
    "strings.quote": "(string)string",
    "substring": "string:(int)string string:(int,int)string",
}
_OPTIONALS = {"optional.unwrap": "([dyn])[dyn]", "unwrapOpt": "[dyn]:()[dyn]"}
_EXTENSIONS = ("bindings", "optional", "lists", "sets", "two-var-comprehensions")
_SIGNATURE = re.compile(r"(?:(\S+):)?\((\S*)\)(\S+)")


@cache
def checking() -> cel.Env:
    signatures = _STANDARD | _STRINGS | _OPTIONALS | {name: each for name, (each, _) in library.FUNCTIONS.items()}
    config = {
        "stdlib": {"exclude_functions": [{"name": name} for name in _STANDARD]},
        "extensions": [{"name": name} for name in _EXTENSIONS],
    }
    functions = [
        cel.FunctionDecl(name, [_overload(name, each) for each in overloads.split()])
        for name, overloads in signatures.items()
    ]
    variables = {
        "device": _by_name(cel.Type.DYN),
        "device.driver": cel.Type.STRING,
        "device.attributes": _by_name(_by_name(cel.Type.DYN)),
        "device.capacity": _by_name(_by_name(_type(library.QUANTITY))),
        "device.allowMultipleAllocations": cel.Type.BOOL,
    }
    return cel.NewEnv(config=_config(config), variables=variables, functions=functions)


@cache
def running() -> cel.Env:
    config = {"extensions": [{"name": name} for name in (*_EXTENSIONS, "strings")]}
    computations = {name: compute for name, (_, compute) in library.FUNCTIONS.items()} | library.HELPERS
    functions = [_function(name, compute) for name, compute in computations.items()]
    return cel.NewEnv(config=_config(config), variables={"device": cel.Type.DYN}, functions=functions)


def _config(fields: object) -> cel.EnvConfig:
    return cel.NewEnvConfigFromYaml(msgspec.json.encode(fields).decode())


def _parameters(signature: str) -> tuple[list[str], bool, str]:
    """Their types, whether the first is a receiver, and the result's type."""
    match = _SIGNATURE.fullmatch(signature)
    assert match, signature
    receiver, arguments, result = match.groups("")
    return [each for each in (receiver, *arguments.split(",")) if each], bool(receiver), result


def _overload(name: str, signature: str) -> cel.Overload:
    parameters, is_member, result = _parameters(signature)
    return cel.Overload(f"{name} {signature}", _type(result), [_type(each) for each in parameters], is_member)


def _type(name: str) -> cel.Type:
    if name.startswith("["):
        return cel.Type.List(_type(name[1:-1]))
    known: cel.Type = cel.Type.AbstractType(name) if "." in name else getattr(cel.Type, name.upper(), cel.Type.DYN)
    return known


def _by_name(value: cel.Type) -> cel.Type:
    return cel.Type.Map(cel.Type.STRING, value)


def _function(name: str, compute: Callable[..., object]) -> cel.FunctionDecl:
    """It takes its arguments as one list, since the runtime matches no value with a parameter of any type."""

    def call(arguments: list[Any]) -> object:
        try:
            return compute(*arguments)
        except TypeError:  # An attribute can be of any type.
            raise ValueError(library.NO_OVERLOAD) from None

    return cel.FunctionDecl(PREFIX + name, [cel.Overload(PREFIX + name, cel.Type.DYN, [cel.Type.LIST], impl=call)])
