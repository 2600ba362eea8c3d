"""Kubernetes quantities, held as exact thousandths."""

import re
from collections.abc import Mapping
from functools import lru_cache

GIBIBYTE = 2**30
_SPACE = "[ \x85\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]*+"  # The server trims only what JSON does not escape.
_SYNTAX = re.compile(
    rf"{_SPACE}(?=\S)([+-]?)([0-9]*+)(?:\.([0-9]*+))?(?:[eE]([+-]?)0*([0-9]{{1,19}})|([KMGTPE]i|[numkMGTPE]))?{_SPACE}"
)
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_SHIFTS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_LARGEST_BINARY = (2**63 - 1) * 1000
"""Where the API server caps a quantity with a binary suffix. It caps no other."""
_MOST_DIGITS = 33
LARGEST: int = 10**_MOST_DIGITS
"""In thousandths. Anything above counts as this: it is beyond any machine, and sums of it are far from infinite."""
_SIGNIFICANT_DIGITS = 120


@lru_cache(maxsize=4096)
def parse_text(text: str, may_be_negative: bool) -> int:
    """As `parse_quantity`."""
    match = _SYNTAX.fullmatch(text)
    if not match:
        raise _malformed(text)
    sign, whole, fraction, exponent_sign, exponent, suffix = match.groups("")
    scale, shift = int(exponent_sign + exponent) if exponent else 0, _BINARY_SHIFTS.get(suffix, 0)
    if not -(2**63) <= scale < 2**63:
        raise _malformed(text)
    scale = (scale + 2**31) % 2**32 - 2**31 + _DECIMAL_EXPONENTS.get(suffix, 0)  # The server keeps 32 bits of it.
    # It takes a number without digits, such as "Gi", for 0, except where it needs arbitrary precision.
    if not (whole or fraction) and (shift > 40 or scale < -9):
        raise _malformed(text)
    digits = (whole + fraction).lstrip("0")
    if sign == "-" and digits:
        if may_be_negative:
            return 0
        raise ValueError(f"{text!r} is negative")
    milli = _rounded_up(digits, 3 - len(fraction) + scale, shift) if digits else 0
    return min(milli, _LARGEST_BINARY if shift else LARGEST)


def _rounded_up(digits: str, power: int, shift: int) -> int:
    """digits * 10**power * 2**shift, without building a number as long as the text or its exponent asks for."""
    if len(digits) + power > _MOST_DIGITS:
        return LARGEST
    kept, dropped = digits[:_SIGNIFICANT_DIGITS], digits[_SIGNIFICANT_DIGITS:]
    number = (int(kept) + bool(dropped.strip("0"))) << shift
    power = max(power + len(dropped), -2 * _SIGNIFICANT_DIGITS)
    milli: int = number * 10**power if power >= 0 else -(-number // 10**-power)
    return milli


def _malformed(text: str) -> ValueError:
    return ValueError(f"{text!r} is not a quantity (write it like 500m, 2, 1.5Gi or 1G)")


def parse_quantity(value: object, may_be_negative: bool = False) -> int:
    """Return thousandths of a unit, rounded up as the API server rounds. Raises ValueError."""
    if isinstance(value, str):
        return parse_text(value, may_be_negative)
    if value is None:
        return 0
    if isinstance(value, int | float) and not isinstance(value, bool):
        return parse_text(repr(value), may_be_negative)
    raise ValueError(f"expected a quantity, got {type(value).__name__}")


class Quantity(int):
    """A field that holds one quantity, in thousandths."""

    __slots__ = ()


class ResourceList(dict[str, int]):
    """Resource name to quantity, in thousandths. Never changed once built, so it may be shared."""

    __slots__ = ()


class Bounds(ResourceList):
    """A LimitRange's amounts. The API server lets these be negative, and such a one counts as 0."""

    __slots__ = ()


NO_RESOURCES, NO_BOUNDS = ResourceList(), Bounds()


def scheduling_units(resources: Mapping[str, int]) -> dict[str, int]:
    """Convert thousandths to what the scheduler counts: millicores of CPU, and whole units of the rest."""
    return {name: milli if name == "cpu" else -(-milli // 1000) for name, milli in resources.items()}


def format_quantity(milli: int) -> str:
    """Write thousandths exactly, in the shortest usual form."""
    if milli % 1000:
        return f"{milli}m"
    whole = milli // 1000
    units = [(suffix, 1 << shift) for suffix, shift in _BINARY_SHIFTS.items() if milli <= _LARGEST_BINARY]
    units += [(suffix, 10 ** _DECIMAL_EXPONENTS[suffix]) for suffix in "MGTPE"]
    forms = (f"{whole // unit}{suffix}" for suffix, unit in units if whole and whole % unit == 0)
    return min(forms, key=len, default=str(whole))


def format_amount(resource: str, amount: float) -> str:
    """Write an amount in scheduling units for a person. Awkward byte counts are rounded to one decimal."""
    if amount % 1:  # Part of a GPU.
        return f"{amount:.3f}".rstrip("0").rstrip(".")
    amount = int(amount)
    exact = format_quantity(amount if resource == "cpu" else amount * 1000)
    if len(exact) > 6 and (resource in ("memory", "ephemeral-storage", "storage") or resource.startswith("hugepages-")):
        suffix, shift = next(pair for pair in reversed(_BINARY_SHIFTS.items()) if abs(amount) >> pair[1])
        return f"{amount / (1 << shift):.1f}{suffix}"
    return exact
