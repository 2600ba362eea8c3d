"""`moorage fleet`, run as a user would."""

import pytest

from tests.cli.command import answer, listed, moorage
from tests.support.builders import deployment, document, node, running, with_metadata
from tests.support.gang_builders import lws, racks

MEMBERS = ("--cluster", "eu=eu.json", "--cluster", "us=us.json")
NO_SUCH_CONTEXT = ("--member-context", "ap=no-such-context")
PLAN = ("fleet", "plan", *MEMBERS, "-f", "hub.json")


def policy(kind="Deployment", api_version="apps/v1", **spec):
    spec = {"workloads": [{"apiVersion": api_version, "kind": kind}], **spec}
    return document("moorage.dev/v1alpha1", "PlacementPolicy", "all", spec=spec)


def in_region(region):
    return node("n", 4, labels={"topology.kubernetes.io/region": region})


def serving(replicas):
    pods = [running(f"web-{number}", "n", 1, labels={"app": "web"}) for number in range(replicas)]
    return [with_metadata(deployment("web", replicas, 1), uid="web"), *pods]


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Two members of four cores, and six replicas of one core to divide equally."""
    monkeypatch.chdir(tmp_path)

    def write(**files):
        for name, objects in files.items():
            (tmp_path / f"{name}.json").write_text(listed(*objects))

    write(eu=[in_region("west")], us=[in_region("east")])
    write(hub=[deployment("web", 6, 1), policy(weights={"eu": 1, "us": 1})])
    return write


def lines(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_json_gives_shares_and_each_pods_cluster_and_node():
    plan = answer(*PLAN, "--check")

    [web] = plan["workloads"]
    assert (web["name"], web["clusters"], web["message"], web["survivors"]) == ("web", {"eu": 3, "us": 3}, None, 3)
    assert [(pod["cluster"], pod["node"]) for pod in plan["pods"]] == [("eu", "n")] * 3 + [("us", "n")] * 3
    assert plan["summary"] == {"placed": 6, "pending": 0, "evicted": 0, "nodes": 2, "added_nodes": 0}


def test_json_says_where_each_gang_landed(write):
    hub = [lws(2), policy("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1")]
    write(eu=racks({"a/r1": 1}), us=racks({"a/r1": 2}), hub=hub)

    [gang] = answer(*PLAN)["gangs"]

    assert (gang["name"], gang["cluster"], gang["placed"], gang["domain"]) == ("llm-0", "us", True, "a/r1")


def test_wide_lists_the_pods():
    assert sum(line.endswith(" eu n") for line in lines(moorage(*PLAN, "-o", "wide"))) == 3


def test_a_shortfall_is_an_answer_and_fails_the_check(write):
    write(hub=[deployment("web", 9, 1), policy()])

    plain, checked = moorage(*PLAN), moorage(*PLAN, "--check")

    assert (plain.returncode, checked.returncode) == (0, 1)
    assert "default Deployment/web <none> - - -" in lines(plain)
    assert lines(plain)[-1] == "0 new pods placed, 9 pending, in 2 clusters with 2 nodes; 1 workload not as asked."


def test_a_workload_without_a_policy_fails_the_check(write):
    write(hub=[deployment("web", 1, 1)])

    done = moorage(*PLAN, "--check")

    assert (done.returncode, "no policy selects it" in lines(done)) == (1, True)


def test_workloads_with_the_same_explanation_share_it(write):
    write(hub=[deployment("a"), deployment("b")])

    printed = lines(moorage(*PLAN))

    assert printed[4:7] == ["Deployment default/a, Deployment default/b", "no policy selects it", ""]


def test_a_settled_fleet_plans_nothing(write):
    write(running=serving(3))

    plan = answer(*PLAN, "--cluster", "eu=running.json", "--cluster", "us=running.json", "--check")

    assert (plan["pods"], plan["workloads"][0]["clusters"]) == ([], {"eu": 3, "us": 3})


@pytest.mark.parametrize("name", ["us", "east"], ids=["a cluster", "a region"])
def test_after_a_loss_what_fits_moves(write, name):
    write(eu=[in_region("west"), *serving(3)], us=[in_region("east"), *serving(3)])

    done = moorage(*PLAN, "--lose", name, "--check")

    assert done.returncode == 1
    assert lines(done)[1].startswith("default Deployment/web eu 3->4, us 3->0")
    assert lines(done)[-1].startswith("1 new pod placed, 2 pending")
    assert lines(done)[-1].endswith("lost: us.")


def test_a_member_that_cannot_be_read_is_unknown_and_fails_the_check():
    done = moorage(*PLAN, "--member", "ap=missing.kubeconfig", "--check")

    assert done.returncode == 1
    assert "warning: cluster ap is unknown" in done.stderr
    assert lines(done)[-1].endswith("unknown: ap.")


def test_live_members_are_read_beside_dumps(cluster, control_plane):
    cluster.create(node("live-node", 4))
    kubeconfig = control_plane.kubeconfig

    plan = answer("fleet", "plan", "--cluster", "eu=eu.json", "--member", f"us={kubeconfig}", "-f", "hub.json")
    status = answer("fleet", "status", "--member", f"us={kubeconfig}", "--kubeconfig", kubeconfig, *NO_SUCH_CONTEXT)

    assert (plan["members"], plan["summary"]["nodes"]) == ({"eu": "ready", "us": "ready"}, 2)
    assert [(each["name"], each["nodes"]) for each in status["members"]] == [("ap", None), ("us", 1)]


def test_a_dump_without_nodes_is_pointed_out(write):
    write(us=[])

    assert "warning: cluster us has no nodes" in moorage(*PLAN).stderr


def test_out_writes_a_folder_for_each_member(tmp_path):
    assert moorage(*PLAN, "--out", "out").returncode == 0

    assert {path.parent.name for path in tmp_path.glob("out/*/*") if "replicas: 3" in path.read_text()} == {"eu", "us"}


def test_status_needs_only_members():
    assert answer("fleet", "status", *MEMBERS)["resources"]["cpu"] == {"total": 8, "used": 0, "free": 8, "available": 1}


def test_a_label_stays_text(write):
    write(hub=[document("moorage.dev/v1alpha1", "Cluster", "eu", spec={"region": "\x1b[2Jwest"})])

    assert "eu ready - \\x1b[2Jwest" in lines(moorage("fleet", "status", *MEMBERS, "-f", "hub.json"))[1]


BAD_USAGE = {
    "no subcommand": (("fleet",), "COMMAND"),
    "no members": (("fleet", "plan", "-f", "hub.json"), "no members"),
    "no workloads": (("fleet", "plan", *MEMBERS), "no workloads"),
    "a dump without a name": ((*PLAN, "--cluster", "eu.json"), "expected NAME=VALUE"),
    "a name that is a path": ((*PLAN, "--cluster", "../eu=eu.json"), "expected NAME=VALUE"),
    "a missing dump": ((*PLAN, "--cluster", "ap=ap.json"), "ap.json: No such file"),
    "a live member twice": ((*PLAN, "--member", "ap=a", "--member", "ap=b"), "--member ap is given twice"),
    "the loss of a stranger": ((*PLAN, "--lose", "mars"), "the clusters are eu, us"),
    "the loss of nothing": ((*PLAN, "--lose", ""), "no cluster, region or provider has that name"),
    "a missing matrix": ((*PLAN, "--latency", "rtt.csv"), "rtt.csv: No such file"),
    "secrets without out": ((*PLAN, "--secrets"), "give --out DIR too"),
}
BAD_POLICIES = {
    "a misspelt field": ({"wieghts": {"eu": 1}}, "wieghts"),
    "a missing price": ({"minimize": {"cost": 1}}, "Cluster eu has no price for cpu"),
    "a missing latency": ({"demand": {"paris": 1}, "slo": {"latencyMs": 50}}, "from paris to cluster eu is unknown"),
}


def assert_refused(done, message):
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("arguments", "message"), BAD_USAGE.values(), ids=list(BAD_USAGE))
def test_bad_usage(arguments, message):
    assert_refused(moorage(*arguments), message)


@pytest.mark.parametrize(("spec", "message"), BAD_POLICIES.values(), ids=list(BAD_POLICIES))
def test_a_bad_policy(write, spec, message):
    write(hub=[deployment("web", 1, 1), policy(**spec)])

    assert_refused(moorage(*PLAN), message)
