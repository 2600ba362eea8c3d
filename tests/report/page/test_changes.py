"""A plan's page shows what the plan changes."""

import pytest

from tests.cli.command import answer, listed
from tests.report.page.clusters import replica, six_nodes
from tests.report.page.looking import cell, names, region, rows, text_of
from tests.support.builders import deployment, node, pod, running, taint, with_metadata


@pytest.mark.parametrize("size", [6, 100, 900], ids=["cards", "tiles", "dots"])
def test_every_move_is_listed_and_every_node_that_receives_one_is_marked(page_of, size):
    objects = [node(f"n{number}", 200) for number in range(size)]
    objects += [replica(f"p{number}", f"n{number % 3}") for number in range(180)]
    flags = "--drain=n0", "--lose=n1"
    targets = {each["name"]: each["node"] for each in answer("plan", *flags, "-f", "-", stdin=listed(*objects))["pods"]}

    page = page_of("plan", objects, *flags)

    causes = {0: "drain n0", 1: "node lost n1"}
    assert len(targets) == 120
    assert sorted(rows(page, "Moves")) == sorted(
        f"default/{name} {causes[int(name[1:]) % 3]} → {target}" for name, target in targets.items()
    )
    receivers = set(targets.values())
    marked = page.locator("#map button").evaluate_all(
        "all => all.filter(each => parseFloat(getComputedStyle(each, '::after').width) >= 6).map(each => each.title)"
    )
    assert {title.partition(" · ")[0] for title in marked} == receivers
    page.get_by_role("button", name="Nodes that receive moved pods").click()
    assert set(names(page, ".lit")) == receivers


def test_a_pod_that_leaves_is_told_from_one_that_is_new_or_does_not_come_back(page_of):
    objects = [node("a", 8), node("b", 2), node("c", 1, labels={"new": "yes"}), replica("small", "a", "2")]
    objects += [replica("large", "a", "5"), running("bare", "a", "1"), replica("stays", "b", "0")]
    page = page_of("plan", [*objects, pod("fresh", "1", nodeSelector={"new": "yes"})], "--lose=a")

    assert rows(page, "Moves") == [
        "default/large node lost a → pending",
        "default/bare node lost a → not replaced",
        "default/small node lost a → b",
    ]
    assert rows(page, "New pods") == ["default/fresh → c"]
    assert (names(page, "[data-receives=moved]"), names(page, "[data-receives=new]")) == (["b"], ["c"])
    region(page, "Moves").get_by_role("button", name="default/small").click()
    assert names(page, ".lit") == ["a", "b"]
    cell(page, "b").click()
    assert "default/smallmoved from a" in text_of(region(page, "Details"))
    cell(page, "a").click()
    assert len(rows(page, "Details")) == 3


def test_a_victim_moves_and_what_is_scaled_away_is_removed(page_of, tmp_path):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "web-1", "controller": True}
    old = with_metadata(running("web-1-a", "b", "1", labels={"app": "web"}), ownerReferences=[owner])
    web = with_metadata(deployment("web", 1, "1"), uid="web")
    (tmp_path / "dump.json").write_text(listed(node("a", 4), node("b", 2), web, old, replica("low", "a", "2")))
    urgent = with_metadata(pod("urgent", "4", priority=9), uid="urgent")

    page = page_of("plan", [deployment("web", 0, "1"), urgent], f"--filename={tmp_path / 'dump.json'}")

    assert rows(page, "Moves") == ["default/low preempted a → b"]
    assert rows(page, "Removed") == ["default/web-1-a b → removed"]


def test_a_plan_that_changes_nothing_marks_nothing(page_of):
    finished = running("done", "a") | {"status": {"phase": "Succeeded"}}
    page = page_of("plan", [node("a"), replica("stays", "a"), finished])

    assert (page.locator(".route").count(), names(page, "[data-receives]")) == (0, [])


@pytest.mark.parametrize("command", ["plan", "explain"])
def test_the_nearest_misses_of_a_pod_are_marked(page_of, command):
    objects = [node(f"n{cores}", cores) for cores in range(1, 8)] + [
        node("shut", 1, taints=[taint("x")]),
        pod("p", "8"),
    ]
    nearest = answer("explain", "-f", "-", stdin=listed(*objects))["pods"][0]["nearest"]
    page = page_of(command, objects)

    if command == "plan":
        assert names(page, "[data-miss]") == []
        region(page, "Pending").get_by_role("button", name="default/p").click()

    assert 0 < len(nearest) < 7
    assert set(names(page, "[data-miss]")) == {each["node"] for each in nearest}
    assert "has 7 cpu in all, of 8 asked" in cell(page, "n7").inner_text()
    assert "nearest miss" in text_of(page.locator("#legend"))
    page.keyboard.press("Escape")
    assert names(page, "[data-miss]") == []


def test_the_nearest_domain_of_a_gang_that_waits_is_marked(page_of):
    page = page_of("plan", six_nodes())

    region(page, "Gangs").get_by_role("button", name="default/llm-1").click()

    assert "the best, r3, has 1" in text_of(region(page, "Details"))
    assert names(page, "[data-miss]") == ["gpu-5", "gpu-6"]
