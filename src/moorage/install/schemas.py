"""Structural schemas, as a CRD wants them, made from msgspec types."""

import ast
import inspect
import itertools
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import inspect as types

from moorage.api.quantity import ResourceList

Schema = dict[str, Any]

_QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "minimum": 0,
    "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+|[KMGTPE]i|[numkMGTPE])?$",
}


def schema_of(type_: type, additions: Mapping[type, Schema]) -> Schema:
    """`additions` are laid over a struct's schema wherever it occurs.

    Defaults are left out: the server would write them into each object, which would then differ from its file.
    """

    def convert(info: types.Type) -> Schema:
        match info:
            case types.StructType():
                return of_struct(info)
            case types.UnionType(types=(only, types.NoneType())):
                # The server drops a null, and an absent field reads as None.
                return convert(only)
            case types.VarTupleType():
                return _given(type="array", items=convert(info.item_type), minItems=info.min_length)
            case types.DictType(value_type=types.AnyType()):
                return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            case types.DictType():
                return {"type": "object", "additionalProperties": convert(info.value_type)}
        return _leaf(info)

    def of_struct(info: types.StructType) -> Schema:
        said = _field_docstrings(info.cls)
        fields = {
            each.encode_name: convert(each.type) | _given(description=said.get(each.name)) for each in info.fields
        }
        required = [each.encode_name for each in info.fields if each.required]
        schema = _given(
            type="object", description=_text(info.cls.__doc__), required=required or None, properties=fields
        )
        return schema | additions.get(info.cls, {})

    return convert(types.type_info(type_))


def _leaf(info: types.Type) -> Schema:
    match info:
        case types.BoolType():
            return {"type": "boolean"}
        case types.StrType():
            return _given(type="string", minLength=info.min_length, maxLength=info.max_length, pattern=info.pattern)
        case types.LiteralType(values=values) if all(isinstance(each, str) for each in values):
            return {"type": "string", "enum": list(values)}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
        case types.IntType() | types.FloatType():
            return _given(
                type="integer" if isinstance(info, types.IntType) else "number",
                minimum=info.ge if info.gt is None else info.gt,
                exclusiveMinimum=info.gt is not None or None,
                maximum=info.le if info.lt is None else info.lt,
                exclusiveMaximum=info.lt is not None or None,
            )
        case types.CustomType() if info.cls is ResourceList:
            return {"type": "object", "additionalProperties": dict(_QUANTITY)}
    raise TypeError(f"no structural schema for {info}")


def _given(**fields: object) -> Schema:
    return {name: value for name, value in fields.items() if value is not None}


def _text(docstring: str | None) -> str | None:
    return " ".join(docstring.split()) if docstring else None


def _field_docstrings(struct: type) -> dict[str, str | None]:
    """Python keeps no string that follows a field, so they are read from the source."""
    said = {}
    for pair in itertools.pairwise(_class_bodies(inspect.getfile(struct)).get(struct.__name__, ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                said[name] = _text(docstring)
    return said


@cache
def _class_bodies(path: str) -> dict[str, list[ast.stmt]]:
    module = ast.parse(Path(path).read_bytes())
    return {each.name: each.body for each in module.body if isinstance(each, ast.ClassDef)}
