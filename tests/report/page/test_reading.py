"""The map can be read and searched, whatever the names and the screen."""

import pytest

from tests.report.page.clusters import replica
from tests.report.page.looking import cell, is_in_view, names, region, text_of
from tests.support.builders import GPU, node, pod, running
from tests.support.gang_builders import RACK

CLOUD_NAMES = {
    "ip-10-123-234-217.ap-southeast-2.compute.internal": ("ip-10-123-234-217", "internal"),
    "gke-production-europe-west4-highmem-pool-1a2b3c4d-x7k2": ("gke-prod", "4d-x7k2"),
    "aks-userpoolmemoryoptimised-12345678-vmss00001a": ("aks-user", "00001a"),
}
LEGIBLE = """element => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
    let seen = "";
    while (texts.nextNode()) {
        const text = texts.currentNode;
        const edge = Math.min(...[element, text.parentNode].map(each => each.getBoundingClientRect().right));
        [...text.data].forEach((letter, place) => {
            range.setStart(text, place);
            range.setEnd(text, place + 1);
            if (range.getBoundingClientRect().right <= edge + 0.5) seen += letter;
        });
    }
    return seen;
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize(("size", "shown"), [(3, ["3 of 8 free", "1 of 8 free", "full"]), (70, ["3", "1", ""])])
def test_free_gpus_are_counted_and_nearly_full_is_told_from_full(page_of, scheme, size, shown):
    objects = [node(f"n{number}", resources={GPU: 8}) for number in range(size)]
    objects += [running(f"p{number}", f"n{number}", resources={GPU: used}) for number, used in enumerate([5, 7, 8])]
    page = page_of("topology", objects)
    page.emulate_media(color_scheme=scheme)

    cells = [cell(page, f"n{number}") for number in range(3)]

    assert [(each.locator("b") if size == 3 else each).inner_text() for each in cells] == shown
    assert len({each.evaluate("each => getComputedStyle(each).backgroundColor") for each in cells}) == 3
    assert f"{8 * size - 20} of {8 * size} free" in text_of(page.locator("#legend"))


@pytest.mark.parametrize("width", [1360, 360])
def test_long_names_are_cut_in_the_middle(page_of, width):
    page = page_of("topology", [node(name) for name in CLOUD_NAMES])
    page.set_viewport_size({"width": width, "height": 800})

    for name, (start, end) in CLOUD_NAMES.items():
        seen = cell(page, name).locator("> :first-child").evaluate(LEGIBLE)
        assert (seen[: len(start)], seen[-len(end) :]) == (start, end)
        assert len(seen) < len(name)
        cell(page, name).click()
        assert region(page, "Details").get_by_role("heading", level=3).inner_text() == name


def test_an_exact_name_wins_a_search(page_of):
    objects = [node("gpu-10", labels={RACK: "r1"}), node("gpu-1", labels={RACK: "r10"}), node("z", labels={RACK: "r2"})]
    objects += [running("db-10", "gpu-10"), running("db-1", "z"), pod("big-10", "99"), pod("big-1", "99")]
    page = page_of("plan", objects)
    found = {"gpu-": ["gpu-10", "gpu-1"], "GPU-1": ["gpu-1"], "db-1": ["z"], "default/db-1": ["z"], "r1": ["gpu-10"]}

    for query, expected in found.items():
        page.get_by_label("Search").fill(query)
        page.keyboard.press("Enter")
        assert (names(page, ":not(.dim)"), names(page, "[aria-current]")) == (expected, expected[:1])
    page.get_by_label("Search").fill("big-1")
    page.keyboard.press("Enter")
    assert region(page, "Pending").get_by_role("button").all_inner_texts() == ["default/big-1"]
    assert region(page, "Details").get_by_role("heading", level=3).inner_text() == "default/big-1"


@pytest.mark.parametrize("size", [40, 900])
def test_on_a_phone_a_tapped_node_and_its_details_are_both_in_view(page_of, size):
    hosts = [f"ip-10-0-{number}-17.eu-west-1.compute.internal" for number in range(size)]
    page = page_of("plan", [*map(node, hosts), replica("web-" + "x" * 59, hosts[0])], f"--drain={hosts[0]}")
    page.set_viewport_size({"width": 360, "height": 640})
    heading, tapped = region(page, "Details").get_by_role("heading", level=3), cell(page, hosts[-5])
    tapped.evaluate("each => each.scrollIntoView({ block: 'end' })")

    tapped.tap()

    assert (heading.inner_text(), is_in_view(heading), is_in_view(tapped)) == (hosts[-5], True, True)
    page.get_by_role("button", name="Close").tap()
    region(page, "Moves").get_by_role("button", name="default/web-").tap()
    region(page, "Details").get_by_role("button", name=hosts[0]).tap()
    assert is_in_view(cell(page, hosts[0]))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
