"""On random clusters, the text, the JSON and the page as Chromium draws it say the same."""

import re
from random import Random

import msgspec
import pytest

import moorage
from moorage.config.settings import load_settings
from moorage.fleet.offline.plan import FleetPlanning
from moorage.fleet.offline.status import fleet_status
from moorage.fleet.report.picture import fleet_picture
from moorage.fleet.report.text import fleet_plan_report
from moorage.planning.explain import explain_with_world
from moorage.planning.network import network_of
from moorage.planning.plan import Question, answer
from moorage.planning.world import configured_world
from moorage.report.explain import explain_report
from moorage.report.network import network_report
from moorage.report.page.document import document
from moorage.report.page.pictures import explain_picture, plan_picture, topology_picture
from moorage.report.plan import plan_report
from tests.report.page.clusters import replica
from tests.report.page.looking import cell, names, region, rows, text_of
from tests.support import small_fleets
from tests.support.builders import GPU, budget, deployment, node, running, taint
from tests.support.gang_builders import RACK, lws
from tests.support.seeds import seeds

pytestmark = pytest.mark.parametrize("seed", seeds(8))
CLOSED = [
    {"unschedulable": True},
    {"taints": [taint("node.kubernetes.io/not-ready")]},
    {"taints": [taint("node.kubernetes.io/unreachable", effect) for effect in ("NoSchedule", "NoExecute")]},
]


def random_cluster(rng):
    """Its objects, and the cores that a pod could really get in each rack."""
    objects, free = [budget("db", 0)], {}
    for number in range(6):
        name, rack, spec = f"n{number}", f"r{number // 2}", rng.choice([{}, {}, {}, *CLOSED])
        used = rng.choice([0, 1, 3, 5])
        objects.append(node(name, 4, labels={RACK: rack}, resources={GPU: 8}, **spec))
        if used:
            objects.append(running(f"on-{name}", name, str(used), labels={"app": rng.choice(["db", "other"])}))
        free[rack] = free.get(rack, 0) + (0 if spec else max(0, 4 - used))
    return objects, free


def work(rng):
    return [deployment("web", rng.randint(1, 9), "2"), lws(rng.choice([2, 3, 7]), rng.randint(1, 2))]


@pytest.fixture
def show(visit, tmp_path):
    def open_page(picture):
        (tmp_path / "page.html").write_text(document(picture), encoding="utf-8")
        return visit((tmp_path / "page.html").as_uri())

    return open_page


def figures(page):
    pairs = (each.split(maxsplit=1) for each in page.locator("#figures li").all_inner_texts())
    return {label.strip().removesuffix("s"): float(value) for value, label in pairs}


def marked(page, state):
    return sorted(names(page, f"[data-state={state}]"))


def listed_as_pending(page):
    heading = region(page, "Pending").locator("h2 span").all_inner_texts()
    return int(heading[1]) if heading else 0


def written(lines):
    return "\n".join(line.text for line in lines)


def after(words, text):
    found = re.search(rf"^{words}: (.*)\.$", text, re.MULTILINE)
    return found[1].split(", ") if found else []


def test_plan(seed, show):
    rng = Random(seed)
    source = moorage.load(objects=[*random_cluster(rng)[0], *work(rng)])
    first, *rest = rng.sample([f"n{number}" for number in range(6)], 5)
    drain, lose = rest[:3], rest[3:] if rng.random() < 0.5 else []
    question = Question(source, *load_settings(None, None, ()), drain=drain, lose=lose)
    outcome = answer(question, {first: rng.choice([None, 0, 2])})

    plan, text = msgspec.to_builtins(outcome.plan), written(plan_report(outcome.plan, wide=True))
    page, summary, disruption = show(plan_picture(outcome)), plan["summary"], plan["disruption"]

    shown, added = figures(page), summary["added_nodes"]
    assert f"{summary['pending']} pending, {summary['evicted']} evicted, in a cluster of {summary['nodes']} n" in text
    assert (f"of which {added} added" in text) == bool(added)
    assert shown["node"] == summary["nodes"] == len(names(page))
    assert shown.get("added", 0) == added == len(marked(page, "added"))
    assert shown["pending"] == summary["pending"] == listed_as_pending(page)
    assert (shown["placed"], shown.get("evicted", 0)) == (summary["placed"], summary["evicted"])
    for field, words in (("drained", "Drained"), ("undrained", "Cannot be drained"), ("lost", "Lost")):
        assert disruption[field] == after(words, text) == marked(page, field)
    blocked = {each["node"] for each in disruption["blocked"]}
    assert (set(disruption["undrained"]), set(disruption["drained"])) == (blocked, set(drain) - blocked)
    for gang in plan["gangs"]:
        row = text_of(region(page, "Gangs").get_by_role("button", name=f"default/{gang['name']}"))
        assert f"{gang['pods_placed']} of {gang['pods_placed'] + gang['pods_pending']}" in row
        assert ("waits" in row) != gang["placed"]


def test_the_moves_lead_from_the_input_to_the_map(seed, show):
    rng = Random(seed)
    homes = {f"default/p{number}": f"n{rng.randrange(5)}" for number in range(16)}
    pods = [rng.choice([replica, replica, running])(key[8:], home, "1") for key, home in homes.items()]
    urgent = deployment("urgent", rng.randint(0, 3), "3", priority=9)
    source = moorage.load(objects=[*(node(f"n{number}", 6) for number in range(5)), *pods, urgent])
    drain, lose = ([f"n{number}"] for number in rng.sample(range(5), 2))
    outcome = answer(Question(source, *load_settings(None, None, ()), drain=drain, lose=lose))

    page = show(plan_picture(outcome))

    for row in [*rows(page, "Moves"), *rows(page, "New pods")]:
        before, _, after = row.partition(" → ")
        key, *rest = before.split()
        assert homes.pop(key, None) == (rest[-1] if rest else None)
        homes[key] = rest[-1] if after == "the same node" else after
    for name in names(page):
        cell(page, name).click()
        drawn = region(page, "Details").locator(".row[title] > .mono").all_inner_texts()
        assert sorted(drawn) == sorted(key for key, home in homes.items() if home == name)


@pytest.mark.parametrize("target", ["lws/llm", None])
def test_explain(seed, target, show):
    rng = Random(seed)
    source = moorage.load(objects=[*random_cluster(rng)[0], *work(rng)])
    result, world = explain_with_world(source, target, None, None, (), 0)

    text, page = written(explain_report(result, wide=True)), show(explain_picture(result, world))

    lone = sum(pod.node is None for pod in result.pods if not pod.gang)
    assert figures(page)["pending"] == listed_as_pending(page) == lone + sum(g.pods_pending for g in result.gangs)
    for gang in result.gangs:
        assert (f"Gang default/{gang.name} cannot be placed" in text) == bool(gang.pods_pending)
        assert not gang.message or gang.message in text_of(region(page, "Pending"))


def test_every_command_counts_the_same_room(seed, show):
    objects, free = random_cluster(Random(seed))
    source = moorage.load(objects=objects)
    world = configured_world(source)
    network = network_of(world)

    text, page = written(network_report(network)), show(topology_picture(network, world))

    for rack in network.cluster.children:
        name = rack.name.rpartition("/")[2]
        share = page.locator(f"h3:has(.name:text-is('{name}')) .share")
        assert rack.free["cpu"] == free[name]
        assert re.search(rf"{name} .* {free[name]}/8 ", text)
        page.get_by_label("Colour by").select_option("cpu")
        is_closed = rack.cordoned + rack.unready == rack.nodes
        expected = ("no room", "") if is_closed else (share.inner_text(), f"{free[name]} cpu free")
        assert (share.inner_text(), share.get_attribute("title")) == expected
    root = network.cluster
    assert (len(marked(page, "cordoned")), len(marked(page, "unready"))) == (root.cordoned, root.unready)
    assert fleet_status(moorage.load(objects=[]), {"m": source}).resources["cpu"].free == sum(free.values())
    filled = moorage.plan(moorage.load(objects=[*objects, deployment("probe", 30, "1")]))
    assert filled.summary.placed == sum(free.values())


def test_fleet_plan(seed, show):
    rng = Random(seed)
    pool = {"name": "pool", "count": 3, "allocatable": {"cpu": "4", "memory": "8Gi"}}
    clusters = [small_fleets.cluster(name, nodePools=[pool] * rng.randint(0, 1)) for name in ("eu", "us", "far")]
    hub = [small_fleets.app(rng.randint(5, 40)), small_fleets.policy(strategy="Divide"), *clusters]
    members = {name: moorage.load(objects=random_cluster(rng)[0]) for name in ("eu", "us")}
    planning = FleetPlanning(moorage.load(objects=hub), members, lose=["us"] * (rng.random() < 0.3))
    plan = planning.result()

    text, page = written(fleet_plan_report(plan, wide=True)), show(fleet_picture(plan, planning))

    shown, summary = figures(page), plan.summary
    assert re.search(rf"{summary.pending} pending, in {shown['cluster']:g} clusters? with {summary.nodes} nodes", text)
    assert shown["pending"] == summary.pending == listed_as_pending(page)
    assert shown["placed"] == summary.placed
    assert shown["node"] == summary.nodes == len(names(page, ":not([data-state=lost], [data-state=addable])"))
    assert shown.get("added", 0) == summary.added_nodes == len(marked(page, "added"))
    assert (f"of which {summary.added_nodes} added" in text) == bool(summary.added_nodes)
