"""What every report is made of: lines, aligned columns and capped lists."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

MAX_NAMES = 3
"""How many names stand for a list of them, without -o wide."""


class Line(NamedTuple):
    """The style stays apart from the text, so nothing in a name is ever read as markup."""

    text: str = ""
    style: str = "none"
    """As rich names it; used on a terminal only."""

    def visible(self) -> str:
        return visible(self.text)


def visible(text: str) -> str:
    """Spells out what a terminal would obey or hide: escapes, line breaks, direction marks."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(
    header: Sequence[str], rows: Iterable[tuple[Sequence[str], str]], *, numeric: Collection[int] = ()
) -> Iterator[Line]:
    """Aligns rows of (cells, style), the columns in `numeric` to the right. No cell is cut or wrapped."""
    styled = [([visible(cell) for cell in cells], style) for cells, style in [(header, "bold"), *rows]]
    widths = [max(map(len, column)) for column in zip(*(cells for cells, _ in styled), strict=True)]
    layout = "  ".join(f"{{:{'>' if column in numeric else '<'}{width}}}" for column, width in enumerate(widths))
    for cells, style in styled:
        yield Line(layout.format(*cells).rstrip(), style)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """In the order in which the keys first appear."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int | None) -> str:
    """The first `limit` names and how many follow; every name for None."""
    if limit is None or len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def left_out(items: Collection[object], limit: int | None, noun: str) -> Iterator[Line]:
    """The line that ends a list which was cut at `limit`."""
    if limit is not None and len(items) > limit:
        yield Line(f"... and {counted(len(items) - limit, f'more {noun}')} (-o wide shows all)", "dim")


def paragraphs(blocks: Iterable[Iterable[Line]]) -> Iterator[Line]:
    """Joins the blocks that are not empty with blank lines."""
    for index, block in enumerate(filter(None, map(list, blocks))):
        if index:
            yield Line()
        yield from block


def indented(lines: Iterator[Line]) -> Iterator[Line]:
    return (Line(f"  {line.text}", line.style) for line in lines)
