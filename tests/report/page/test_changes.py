"""A plan's page shows what the plan changes."""

import pytest

from tests.cli.command import answer, listed
from tests.report.page.clusters import replica
from tests.report.page.looking import cell, names, region, rows, text_of
from tests.support import small_fleets
from tests.support.builders import deployment, node, pod, running, taint, with_metadata
from tests.support.gang_builders import LWS, RACK, lws, racks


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


def test_a_deleted_pod_is_removed_and_one_that_only_names_its_node_has_not_moved(page_of, tmp_path):
    (tmp_path / "gone.json").write_text(listed(pod("old")))
    objects = [node("a"), running("old", "a", "1"), pod("named", "9", nodeName="a")]

    page = page_of("plan", objects, f"--delete={tmp_path / 'gone.json'}")

    assert (rows(page, "Removed"), rows(page, "Moves")) == (["default/old a → removed"], [])


def test_a_plan_that_changes_nothing_marks_nothing(page_of):
    finished = running("done", "a") | {"status": {"phase": "Succeeded"}}
    page = page_of("plan", [node("a"), replica("stays", "a"), finished])

    assert (page.locator(".route").count(), names(page, "[data-receives]")) == (0, [])


@pytest.mark.parametrize(
    ("accepted", "verdict"),
    [("pending=*/big", "failed, with 1 finding, besides 1 accepted"), ("pending", "passed, with 2 accepted findings")],
)
def test_the_verdict_comes_first_with_the_findings_that_the_json_has(page_of, accepted, verdict):
    objects, flag = [node("a"), pod("big", "9"), deployment("web", 2, "7")], f"--accept={accepted}"
    findings = answer("plan", flag, "-f", "-", stdin=listed(*objects))["findings"]

    page = page_of("plan", objects, flag)

    check = region(page, "Check")
    assert check.get_by_role("heading").inner_text() == f"The check {verdict}"
    assert check.bounding_box()["y"] < page.locator("#map").bounding_box()["y"]
    assert check.locator("p").all_inner_texts() == [
        f"{each['code']}={each['object']}{'accepted' * each['accepted']} {each['message']}"
        for each in sorted(findings, key=lambda each: each["accepted"])
    ]


def test_a_fleet_counts_the_replicas_that_move_between_clusters(page_of, tmp_path):
    flags = ["--lose=us"]
    for name, objects in small_fleets.members({"eu": 8, "us": 8}, {"eu": 1, "us": 3}).items():
        (tmp_path / f"{name}.json").write_text(listed(*objects))
        flags.append(f"--cluster={name}={tmp_path / name}.json")

    page = page_of("fleet plan", [small_fleets.app(4), small_fleets.policy(strategy="Divide")], *flags)

    assert "Deployment default/web 3 from us → 3 to eu" in text_of(region(page, "Moves between clusters"))
    assert text_of(region(page, "Check")) == "The check passed"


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
    page = page_of("plan", [*racks({"a/r1": 1, "a/r2": 2}), lws(3, annotations={f"{LWS}exclusive-topology": RACK})])

    region(page, "Gangs").get_by_role("button", name="default/llm-0").click()

    assert "the best, r2, has 16 free" in text_of(region(page, "Details"))
    assert names(page, "[data-miss]") == ["a-r2-0", "a-r2-1"]
