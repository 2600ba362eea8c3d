"""The manual's links lead somewhere, and it speaks of the product as it is."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.public.surface import PAGE, commands, metrics, shown

ROOT = PAGE.parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them."""
    found = []
    for opening, inline in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            found.append(re.sub(r"[^\w -]", "", "".join(each.content for each in inline.children)).replace(" ", "-"))
    found = [each.lower() for each in found]
    return {f"{each}-{found[:index].count(each)}".removesuffix("-0") for index, each in enumerate(found)}


def links(page):
    for child in (child for token in tokens(page) for child in token.children or ()):
        if (link := child.attrs.get("href", child.attrs.get("src"))) and not (url := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_broken_link_is_noticed(tmp_path):
    (tmp_path / "a.md").write_text("## `moorage x [Y]`\n\n[1](#moorage-x-y) [2](a.md#other) ![3](b.png) `[4](code)`")

    assert broken_links(tmp_path / "a.md") == ["a.md#other", "b.png"]


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for _, target, _ in links(page) if target != page}

    assert [page.name for page in PAGES if page not in linked and page.name != "README.md"] == []


def flags_of(parser):
    return {flag for action in parser._actions for flag in action.option_strings}


def test_every_flag_is_explained():
    manual = "\n".join(page.read_text() for page in PAGES if page != PAGE)
    words = set(re.findall(r"(?<![\w-])--?[A-Za-z][a-z-]*", manual))
    flags = {tuple(action.option_strings) for parser in commands().values() for action in shown(parser._actions)}

    assert [each for each in flags if each and words.isdisjoint(each)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_shown_have_the_flags_shown(page):
    parsers, unknown = commands(), []
    for name, rest in re.findall(
        r"(?<![\w./:-])moorage (fleet [a-z]+|[a-z]+)([^`|&#>)\n]*)", page.read_text().replace("\\\n", " ")
    ):
        if name in parsers and page != PAGE:
            flags = set(re.findall(r" (--[a-z-]+|-[A-Za-z])", rest))
            unknown += [f"{name} {flag}" for flag in flags - flags_of(parsers[name])]

    assert unknown == []


def test_the_page_of_metrics_has_each_with_its_type_and_labels():
    page = (ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|([^|]*)\|", page, re.MULTILINE)

    assert {name: (type_.lower(), tuple(re.findall(r"\w+", labels))) for name, type_, labels in rows} == metrics()
