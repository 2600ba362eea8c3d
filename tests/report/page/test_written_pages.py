import pytest

from tests.cli.command import SHOP, answer, listed
from tests.report.page.clusters import many_nodes, six_nodes
from tests.report.page.looking import cell, names, region, rows, text_of
from tests.support import small_fleets
from tests.support.builders import budget, deployment, document, node, pod, running, taint, with_metadata
from tests.support.gang_builders import RACK, lws, racks

FLEET = SHOP.parent / "fleet"
MEMBERS = [f"--cluster={each.stem}={each}" for each in sorted((FLEET / "members").iterdir())]
FLEET_FLAGS = [*MEMBERS, f"--filename={FLEET}", f"--latency={FLEET / 'latency.csv'}"]
HOSTILE = "</script><!--<script>document.title='hit'</script><img src=x onerror=\"document.title='hit'\">{{7*7}}&amp;"


def test_a_plan_shows_nodes_within_racks_within_zones_and_why_pods_are_pending(page_of):
    plan = answer("plan", "-f", "-", stdin=listed(*six_nodes()))
    page = page_of("plan", six_nodes())

    around = cell(page, "gpu-5").locator("xpath=ancestor::div/h3").all_inner_texts()
    assert [" ".join(each.split()) for each in around] == ["zone eu-west-1b 10 free", "rack r3 10 free"]
    assert text_of(page.locator("#figures")) == "6 nodes 13 pods 10 placed 4 pending"
    pending = text_of(region(page, "Pending"))
    for each in plan["pods"]:
        if each["node"]:
            cell(page, each["node"]).click()
            assert f"default/{each['name']}new" in text_of(region(page, "Details"))
        else:
            assert each["name"] in pending
            assert each["message"] in pending


def test_a_gang_lights_up_and_the_colour_follows_the_resource_and_the_theme(page_of):
    page = page_of("plan", six_nodes())

    def colour():
        return cell(page, "gpu-5").evaluate("each => getComputedStyle(each).backgroundColor")

    region(page, "Gangs").get_by_role("button", name="default/llm-0").click()
    assert names(page, ".lit") == ["gpu-1", "gpu-2"]
    assert "2 of 8 free" in cell(page, "gpu-5").inner_text()
    by_gpus = colour()
    page.get_by_label("Colour by").select_option("pods")
    assert "1%" in cell(page, "gpu-5").inner_text()
    assert "pods requested" in text_of(page.locator("#legend"))
    light = colour()
    page.emulate_media(color_scheme="dark")
    assert len({by_gpus, light, colour()}) == 3
    page.get_by_role("button", name="Light theme").click()
    assert colour() == light


def test_the_keyboard_alone_searches_moves_opens_and_closes(page_of):
    page = page_of("topology", six_nodes())
    page.set_viewport_size({"width": 1100, "height": 800})  # One zone lies below the other.
    press, details = page.keyboard.press, region(page, "Details")

    press("/")
    page.keyboard.type("embedder")
    assert names(page, ":not(.dim)") == ["gpu-4"]
    press("Enter")
    assert "default/embedder" in text_of(details)
    press("Escape")
    press("Escape")
    assert (details.count(), names(page, ".dim")) == (0, [])
    for key, name in (("ArrowLeft", "gpu-3"), ("Home", "gpu-1"), ("ArrowDown", "gpu-5"), ("ArrowRight", "gpu-6")):
        press(key)
        assert names(page, ":focus") == [name]
    press("Enter")
    assert details.get_by_role("heading", level=3).inner_text() == "gpu-6"
    press("Tab")
    assert names(page, ":focus") == []


def test_explain_shows_every_plugins_score_and_each_blocker(page_of):
    objects = [
        node("free"),
        node("busy"),
        node("shut", taints=[taint("x")]),
        running("old", "busy", "2"),
        pod("p", "1"),
    ]
    (explained,) = answer("explain", "-f", "-", stdin=listed(*objects))["pods"]
    page = page_of("explain", objects)

    assert names(page, ".lit") == [explained["node"]]
    for verdict in explained["nodes"]:
        cell(page, verdict["name"]).click()
        shown = text_of(region(page, "Details"))
        expected = [*verdict["reasons"], *(f"{plugin} {score}" for plugin, score in verdict["scores"].items())]
        assert expected
        assert [each for each in expected if each not in shown] == []
        assert str(verdict["total"] or "no fit") in cell(page, verdict["name"]).inner_text()


def test_drained_lost_and_added_nodes_are_marked_and_what_blocks_is_named(page_of):
    guarded = running("db", "b", "1", labels={"app": "db"})
    objects = [node("a"), node("b"), node("c"), guarded, budget("db", 0), deployment("web", 1, "1")]
    page = page_of("plan", objects, "--drain=b", "--lose=c", "--add-nodes=a=1")

    assert (names(page, "[data-state=drained]"), names(page, "[data-state=undrained]")) == ([], ["b"])
    assert names(page, "[data-state=lost]") == ["c"]
    assert len(names(page, "[data-state=added]")) == 1
    region(page, "Drain and loss").get_by_role("button", name="default/db blocks the drain").first.click()
    assert names(page, ".lit") == ["b"]


def test_a_pod_that_fits_alone_is_pending_if_its_gang_does_not_fit(page_of):
    page = page_of("explain", [*racks({"a/r1": 1}), lws(2)])

    assert "gang default/llm-0 needs 2 nodes" in text_of(region(page, "Pending"))


def test_a_roll_out_that_stalls_is_shown_with_its_reason(page_of, tmp_path):
    before = with_metadata(deployment("web", 1, "3"), uid="web")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "web-1", "controller": True}
    old = with_metadata(running("web-1-a", "a", "3", labels={"app": "web"}), ownerReferences=[owner])
    (tmp_path / "dump.json").write_text(listed(node("a"), before, old))
    dump, change = f"--filename={tmp_path / 'dump.json'}", deployment("web", 1, "2")
    (rollout,) = answer("plan", dump, "-f", "-", stdin=listed(change))["rollouts"]

    shown = text_of(region(page_of("plan", [change], dump), "Roll-outs"))

    assert f"Deployment default/web Stalls at step {rollout['steps']}, with 0 of 1 updated" in shown
    assert rollout["message"] in shown


def test_a_fleet_shows_shares_cost_and_latency(page_of):
    workload = answer("fleet", "plan", *FLEET_FLAGS, "--lose=dublin")["workloads"][0]
    page = page_of("fleet plan", [], *FLEET_FLAGS, "--lose=dublin")

    row = text_of(page.get_by_role("row", name=workload["name"]))
    assert len(workload["clusters"]) > 1
    for name, share in workload["clusters"].items():
        assert f"{name} {share}" in row
    assert f"{workload['hourly_cost']:.2f}" in row
    assert f"/ {workload['worst_latency_ms']:.0f} ms" in row
    assert {name.partition("-")[0] for name in names(page, "[data-state=lost]")} == {"dublin"}


@pytest.mark.parametrize("command", ["plan", "explain", "topology"])
def test_hostile_names_and_labels_stay_text(page_of, command):
    labels = {HOSTILE: HOSTILE, RACK: "<b>rack", "turned": "\u202egnp.exe"}
    host = node(HOSTILE, labels=labels, resources={"example.com/<i>": 1}, taints=[taint(HOSTILE, "PreferNoSchedule")])
    page = page_of(command, [host, running(f"old{HOSTILE}", HOSTILE, "1"), pod(f"new{HOSTILE}", "99")])

    page.locator("#map button").click()

    details = text_of(region(page, "Details"))
    for text in (f"{HOSTILE}={HOSTILE}", f"default/old{HOSTILE}", "<b>rack", "example.com/<i>", "\\u202egnp.exe"):
        assert text in details
    assert f"default/new{HOSTILE}" in text_of(region(page, "Pending"))
    if command == "plan":
        assert f"pending=default/Pod/new{HOSTILE}" in text_of(region(page, "Check"))
    assert (page.title(), page.locator("img").count(), page.locator("script").count()) == (f"moorage {command}", 0, 2)


def test_a_page_without_nodes_says_so(page_of):
    assert "the input holds no Node" in text_of(region(page_of("plan", [pod("p")]), "Warnings"))


@pytest.mark.slow
def test_5000_nodes_with_50000_pods_fit_in_10_mb_and_any_pod_is_found(page_of, tmp_path):
    objects = many_nodes()
    drained = {each["metadata"]["name"] for each in objects[:40]}
    sought = next(each for each in objects[30_000:] if each["spec"]["nodeName"] not in drained)
    page = page_of("plan", objects, f"--drain={RACK}=r0")

    moved = sum(each["spec"].get("nodeName") in drained for each in objects)
    assert len(rows(page, "Moves")) == moved > 100
    assert names(page, "[data-receives=moved]")

    page.get_by_label("Search").fill(sought["metadata"]["name"])
    page.keyboard.press("Enter")

    assert (tmp_path / "page.html").stat().st_size < 10_000_000
    assert page.locator("#found").inner_text() == "1 of 5,000 nodes"
    assert names(page, ":not(.dim)") == [sought["spec"]["nodeName"]]
    assert sought["metadata"]["name"] in text_of(page.locator("#details"))


def test_on_a_phone_the_fleets_table_fits(page_of):
    page = page_of("fleet plan", [], *FLEET_FLAGS, "--lose=dublin")
    page.set_viewport_size({"width": 320, "height": 640})

    edges = page.locator("#workloads *").evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")

    assert 0 < max(edges) <= 320
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_fleet_shows_an_object_that_it_refuses(page_of):
    training = document("example.com/v1", "Training", "it", "default", spec={"template": {"spec": pod("p")["spec"]}})
    objects = [training, small_fleets.policy("it", "Training", "example.com/v1", strategy="Divide")]
    (refused,) = answer("fleet", "plan", *MEMBERS, "-f", "-", stdin=listed(*objects))["objects"]

    shown = text_of(region(page_of("fleet plan", objects, *MEMBERS), "Not as asked"))

    assert f"Training default/it {refused['message']}" in shown
