"""Numbers, durations and dates as people write them. Each reader raises ValueError, which says what it expected."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from moorage.api.quantity import parse_quantity

LATEST = 10**10
"""In seconds: three centuries. A larger number is in another unit."""
SECONDS_IN = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PLAIN = re.compile(r"\+?(?:[0-9]{1,18}\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_SPACED = re.compile(r"[0-9]{1,3}(?:[\s'\u2019][0-9]{3})+(?:[.,][0-9]+)?")
_GROUPED = {
    mark: re.compile(rf"[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+(?:[{mark}][0-9]*)?") for mark, other in (".,", ",.")
}
_MARKED = re.compile(r"\+?[0-9]*(?:[.,][0-9]+)+(?:[eE][+-]?[0-9]+)?")
_EITHER = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_CLOCK = re.compile(r"(?:([0-9]{1,6})(?:-| days?,? ))?([0-9]{1,7}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]+)?)")
_WITH_UNIT = re.compile(r"([0-9][0-9.,]*)\s*([a-z]+)\s*")
_BYTES = re.compile(r"([0-9][0-9.,]*)\s*([kmgtp])(i?)b?", re.IGNORECASE)
_DATE = re.compile(
    r"(?:[a-z]{3,9},? (?=.*[a-z]{3}))?(\w{1,9})[-/. ] ?(\w{1,9}),?[-/. ] ?([0-9]{1,4})\.?"
    r"(?:,?[ t]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))?"
    r"\s*([ap]m)?\s*(z|utc|gmt|[+-][0-9:]{2,5})?(?: utc)?)?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Numbers:
    """Whether 1,234 is a thousand is told from the file's other numbers."""

    def __init__(self, texts: Iterable[str] = (), *, is_comma_separated: bool = True) -> None:
        marks = {_decimal_mark(each) for each in texts if _MARKED.fullmatch(each) and not _EITHER.fullmatch(each)}
        self._mark = marks.pop() if len(marks) == 1 else ""
        # Where semicolons part the cells, a point may well part the thousands.
        self._unclear = "," if is_comma_separated else ",."

    def number(self, text: str) -> float:
        if text.isascii() and text.isdigit() and len(text) < 19:
            return int(text)
        plain = re.sub(r"[\s'\u2019]", "", text).replace(",", ".") if _SPACED.fullmatch(text) else text
        if plain is text and _MARKED.fullmatch(text):
            is_either = _EITHER.fullmatch(text)
            if is_either and not self._mark and text[-4] in self._unclear:
                raise ValueError(
                    "could have decimals or thousands; write no thousands separator, and not three decimals"
                )
            mark = (self._mark or ".") if is_either else _decimal_mark(text)
            if _GROUPED[mark].fullmatch(text):
                plain = plain.replace("," if mark == "." else ".", "")
            plain = plain.replace(mark, ".")
        if not _PLAIN.fullmatch(plain):
            raise ValueError("is not a number, 0 or more")
        return whole_if_possible(float(plain))

    def whole(self, text: str) -> int:
        if not isinstance(number := self.number(text), int):
            raise ValueError("is not a whole number")
        return number

    def seconds(self, text: str, unit: float = 1) -> float:
        """A number of `unit`, a clock's 1-02:30:00, or 1h30m."""
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = (float(each.replace(",", ".")) for each in clock.groups("0"))
            total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        elif text[-1:].isalpha():
            parts = _WITH_UNIT.findall(lowered := text.lower())
            if _WITH_UNIT.sub("", lowered) or not all(name in SECONDS_IN for _, name in parts):
                raise ValueError("is not a time: write seconds, 1:30:00 or 1h30m")
            total = sum(self.number(count) * SECONDS_IN[name] for count, name in parts)
        elif ":" in text:
            raise ValueError("is not a time: write seconds, or hours, minutes and seconds as in 1:30:00")
        else:
            total = self.number(text) * unit
        if total > LATEST:
            raise ValueError("is too many seconds; if they are milliseconds, end the column's name with (ms)")
        return whole_if_possible(total)

    def millicores(self, text: str) -> int:
        return round(self.number(text[:-1]) if text.endswith("m") else self.number(text) * 1000)

    def bytes(self, text: str, unit: str = "") -> int:
        """As Kubernetes writes them, or 64 GB."""
        if match := _BYTES.fullmatch(text if text[-1:].isalpha() else text + unit):
            count, prefix, binary = match.groups()
            suffix = f"{prefix.upper()}i" if binary else prefix.upper().replace("K", "k")
            return -(-parse_quantity(f"{self.number(count):f}{suffix}") // 1000)
        if text[-1:].isalpha():
            raise ValueError("is not an amount of memory such as 64Gi")
        if 0 < (number := self.number(text)) < 2**20:
            raise ValueError("would be bytes: write a unit, as in 64Gi, or end the column's name with (GiB)")
        return round(number)


def whole_if_possible(number: float) -> float:
    return int(number) if number == int(number) else number


def _decimal_mark(text: str) -> str:
    last = "." if text.rfind(".") > text.rfind(",") else ","
    return last if text.count(last) == 1 else ",.".replace(last, "")


def is_date(text: str) -> bool:
    return (bool(_DATE.fullmatch(text.lower())) and not _MARKED.fullmatch(text.replace(" ", "."))) or _is_dotted_date(
        text
    )


def _is_dotted_date(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}\.(?:[0-9]{2}){1,2}|[0-9]{4}\.[0-9]{1,2}\.[0-9]{1,2}", text))


class Dates:
    """Whether 01/02/2024 is in January is told from the file's other dates. Without a zone, they are UTC."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        pairs = [match.groups() for text in texts if (match := re.match(r"([0-9]{1,2})[-/]([0-9]{1,2})[-/]", text))]
        orders = {int(first) > 12 for first, second in pairs if max(int(first), int(second)) > 12}
        self._is_day_first = orders.pop() if len(orders) == 1 else None

    def seconds(self, text: str) -> float:
        """Since 1970."""
        with suppress(ValueError):
            return _since_1970(datetime.fromisoformat(text))
        if not (match := _DATE.fullmatch(text.lower())):
            raise ValueError("is not a date such as 2026-03-01T09:30:00")
        first, second, third, hour, minute, seconds, half, zone = match.groups("")
        year, month, day = self._day(first, second, third, text)
        hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
        clock = f"{hours:02}:{minute or '00'}:{seconds or '00'}{zone if zone[1:2].isdigit() else ''}"
        try:
            return _since_1970(datetime.fromisoformat(f"{year:0>4}-{month:0>2}-{day:0>2}T{clock}"))
        except ValueError:
            raise ValueError("is not a date such as 2026-03-01T09:30:00") from None

    def _day(self, first: str, second: str, third: str, text: str) -> tuple[str, str, str]:
        if first.isdigit() and len(first) == 4:
            return first, _month(second), third
        year = f"20{third}" if len(third) == 2 else third
        if not first.isdigit():
            return year, _month(first), second
        is_clear = not second.isdigit() or text[len(first)] == "." or int(first) == int(second)
        if not is_clear and self._is_day_first is None:
            raise ValueError("could begin with the day or the month; write the year first, as in 2026-03-01")
        return (year, _month(second), first) if is_clear or self._is_day_first else (year, first, second)


def _month(text: str) -> str:
    return str(_MONTHS.index(text[:3]) + 1) if text[:3] in _MONTHS else text


def _since_1970(moment: datetime) -> float:
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not 0 <= seconds <= LATEST:
        raise ValueError("is out of range")
    return whole_if_possible(seconds)
