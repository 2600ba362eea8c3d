"""The Prometheus condition of a roll-out's step."""

import re

from moorage.fleet.decide.readings import Reading
from moorage.fleet.formats.canary import Condition

_MEMBER = re.compile(r"\$cluster\b")
_TOKEN = re.compile(
    r"""\#[^\n]*+
    | (?P<pattern>[=!]~(?:\s|\#[^\n]*+)*+)?
      (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`|\$cluster\b)""",
    re.VERBOSE | re.DOTALL,
)


def query_for(condition: Condition, member: str) -> str:
    """The name stays text: it cannot end its string, and in a regular expression it matches only itself."""

    def filled(token: re.Match[str]) -> str:
        text, before = token["text"], token["pattern"] or ""
        if not (text and _MEMBER.search(text)):
            return token[0]
        name = re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", member) if before else member
        if text[0] in "`$":
            return f'{before}"{_escaped(_MEMBER.sub(lambda _: name, text.strip("`")))}"'
        return before + _MEMBER.sub(lambda _: _escaped(name), text)

    return _TOKEN.sub(filled, condition.query)


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .-]", lambda found: f"\\U{ord(found[0]):08x}", text)


def breach(condition: Condition, reading: Reading) -> str:
    """How a reading without a problem breaks the condition; empty if it does not."""
    for each in sorted(reading.series, key=str):
        if condition.max is not None and each.value > condition.max:
            return f"{each} is {each.value:g}, above the condition's max of {condition.max:g}"
        if condition.min is not None and each.value < condition.min:
            return f"{each} is {each.value:g}, below the condition's min of {condition.min:g}"
    return ""
