"""What a YAML scalar means to kubectl, which follows neither YAML 1.1 nor 1.2 exactly."""

import math
import re
from base64 import b64decode
from decimal import Decimal
from functools import lru_cache

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "on", "true")), (False, ("n", "no", "off", "false")), (None, ("null",)))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_WORDS[""] = _WORDS["~"] = None
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_PREFIXED = re.compile(r"[-+]?0([xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]{0,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ]|\Z)")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def resolve(text: str) -> Scalar:
    """Of an unquoted scalar without a tag. Raises ValueError for a number that JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    return _number_or_text(text) if text[0] in "+-.0123456789" else text


def resolve_tagged(text: str, tag: str) -> Scalar:
    """Raises ValueError if the text is not what its tag says. Under an unknown tag it stays text."""
    name = tag.removeprefix(_STANDARD_TAG) if tag.startswith(_STANDARD_TAG) else ""
    mismatch = ValueError(f"the value does not suit its tag, !!{name}")  # It may be a secret.
    if name in _TAGGED_TYPES:
        if type(value := resolve(text)) not in _TAGGED_TYPES[name]:
            raise mismatch
        return value
    if name == "binary":
        try:
            return b64decode(re.sub("[\r\n]", "", text), validate=True).decode(errors="replace")
        except ValueError:
            raise mismatch from None
    if name == "timestamp" and not _DATE.match(text):
        raise mismatch
    return text


@lru_cache(maxsize=4096)
def _number_or_text(text: str) -> Scalar:
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes accepts; quote it if it is text")
    if text[0] == "." and _STRAY_UNDERSCORE.search(text):
        return text
    digits, limit = text.replace("_", ""), 2**63 if text[0] == "+" else 2**64
    for syntax, base in ((_PREFIXED, 0), (_OCTAL, 8), (_DECIMAL, 10)):
        if syntax.fullmatch(digits) and -(2**63) <= (whole := int(digits, base)) < limit:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def as_json_number(number: float) -> int | float:
    """kubectl goes through JSON, where 1e3 is written 1000 and so may fill an integer field."""
    return int(Decimal(repr(number))) if number.is_integer() and abs(number) < 2**63 else number


def as_key(value: object) -> str:
    """Keys are strings, as in JSON. Raises ValueError."""
    if isinstance(value, float):
        return _float_key(value)
    if isinstance(value, int):
        return str(value).lower()
    if value is None:
        raise ValueError("a key is empty or null")
    raise ValueError("a key must be text, not a map or a list (is this a template that has not been rendered?)")


def _float_key(number: float) -> str:
    """As Go prints a float of 32 bits."""
    import numpy as np

    with np.errstate(over="ignore"):
        single = np.float32(number)
    if single == 0 or np.float32(1e-4) <= abs(single) < 1e6:
        return np.format_float_positional(single, trim="-")
    return np.format_float_scientific(single, trim="-").replace("inf", ".inf")
