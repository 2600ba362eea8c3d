"""`moorage capacity`."""

import json
import random

import pytest

from moorage.cli.app import main
from tests.support.builders import (
    ZONE,
    claim,
    deployment,
    document,
    node,
    pod,
    repelled_by,
    running,
    spread,
    storage_class,
    taint,
    term,
    volume,
    with_metadata,
    with_spec,
    workload,
)
from tests.support.gang_builders import RACK, hard, kueue_job, lws, plan_of, racks, task, volcano_job
from tests.support.tutorials import ROOT, run_tutorial

TWO = [node("a"), node("b")]


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("moorage.cli.app.skip_garbage_collection", lambda: None)

    def run(target, objects, *flags):
        path = tmp_path / "input.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        monkeypatch.setattr("sys.argv", ["moorage", "capacity", target, "-f", str(path), *flags])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def ask(command):
    def run(target, objects, *flags):
        _, text = command(target, objects, "-o", "json", *flags)
        return json.loads(text.splitlines()[0])

    return run


def quota(**hard):
    return document("v1", "ResourceQuota", "team", "default", spec={"hard": hard})


def database():
    return with_spec(workload("StatefulSet", "db", 1, "100m"), volumeClaimTemplates=[claim("data")])


CASES = {
    "a Deployment": ("deploy/web", [*TWO, deployment("web", 3, 1)], 5, "2 Insufficient cpu"),
    "one scaled to zero": ("deployments.apps/web", [*TWO, deployment("web", 0, 1)], 8, "Insufficient cpu"),
    "a ReplicaSet": ("rs/default/web", [*TWO, workload("ReplicaSet", "web", 1, 2)], 3, "Insufficient cpu"),
    "a bare pod": ("pod/p", [*TWO, pod("p", 3)], 1, "Insufficient cpu"),
    "a running pod": ("po/p", [*TWO, running("p", "a", 2)], 3, "Insufficient cpu"),
    "a DaemonSet": ("ds/logs", [*TWO, workload("DaemonSet", "logs")], 0, "one pod for each node"),
    "no nodes": ("web", [deployment("web")], 0, "no nodes available"),
    "a quota": ("web", [*TWO, quota(pods="5"), deployment("web", 3, 1)], 2, "exceeded quota: team"),
    "a quota with room to spare": ("web", [*TWO, quota(pods="9"), deployment("web", 3, 1)], 5, "Insufficient cpu"),
    "a quota on spread pods": (
        "web",
        [node("a", zone="a"), quota(pods="3"), deployment("web", 1, 1, topologySpreadConstraints=[spread("web")])],
        2,
        "exceeded quota",
    ),
    "volumes": (
        "sts/db",
        [
            *TWO,
            storage_class(provisioner="kubernetes.io/no-provisioner"),
            *(volume(f"v{n}") for n in range(3)),
            database(),
        ],
        2,
        "persistent volumes",
    ),
    "groups within a rack": (
        "lws/llm",
        [*racks({"a/r1": 5, "a/r2": 3}), lws(2, networkTopology=hard(1))],
        2,
        "the next group",
    ),
    "a quota on groups": ("lws/llm", [*racks({"a/r1": 8}), quota(pods="5"), lws(2)], 1, "exceeded quota"),
    "a Volcano Job": ("vcjob/train", [*racks({"a/r1": 7}), volcano_job(task("w", 2))], 2, "the next group"),
    "a Job that is one gang": (
        "job/train",
        [*racks({"a/r1": 5, "a/r2": 3}), kueue_job(2, podset_required_topology=RACK)],
        2,
        "the next group",
    ),
}


@pytest.mark.parametrize(("target", "objects", "more", "reason"), CASES.values(), ids=list(CASES))
def test_what_fits_and_why_no_more(ask, target, objects, more, reason):
    answer = ask(target, objects)

    assert answer["more"] == more
    assert reason in answer["message"]


RULES = [
    {},
    {"host_port": 80},
    {"affinity": repelled_by(term("web"))},
    {"affinity": repelled_by(term("web", ZONE))},
    {"topologySpreadConstraints": [spread("web")]},
]


@pytest.mark.parametrize("seed", range(20))
def test_the_count_and_the_reason_are_those_of_a_plan_with_one_replica_too_many(ask, seed):
    draw, rule = random.Random(seed), RULES[seed % len(RULES)]
    nodes = [
        node(
            f"n{n}",
            draw.randint(1, 5),
            f"{draw.randint(1, 5)}Gi",
            zone=draw.choice("abc"),
            resources={"pods": draw.randint(1, 5)},
            taints=[taint("x")] * (draw.random() < 0.2),
        )
        for n in range(12)
    ]

    answer = ask("web", [*nodes, deployment("web", 0, 1, "1Gi", **rule)])

    plan = plan_of(*nodes, deployment("web", answer["more"] + 1, 1, "1Gi", **rule))
    assert plan.summary.pending == 1
    assert plan.pods[-1].message.startswith(answer["message"])


def test_new_pods_share_the_revision_of_those_that_run(ask):
    rule = spread("web", matchLabelKeys=["pod-template-hash"])
    web = deployment("web", 2, 1, topologySpreadConstraints=[rule])
    labels = {"app": "web", "pod-template-hash": "abc"}
    template = web["spec"]["template"] | {"metadata": {"labels": labels}}
    replica_set = with_spec(web, template=template, selector={"matchLabels": labels}) | {"kind": "ReplicaSet"}

    def owned(dependent, kind, name):
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}
        return with_metadata(dependent, ownerReferences=[owner])

    pods = [
        owned(running(f"p{n}", "a", 1, labels=labels, topologySpreadConstraints=[rule]), "ReplicaSet", "web-abc")
        for n in range(2)
    ]
    dump = [
        with_metadata(web, uid="web"),
        owned(with_metadata(replica_set, name="web-abc", uid="web-abc", labels=labels), "Deployment", "web"),
        *pods,
    ]

    assert ask("deploy/web", [node("a", 16, zone="a"), node("b", 2, zone="b"), *dump])["more"] == 3


def test_tiny_pods_are_counted_beyond_what_could_be_placed_one_by_one(ask):
    answer = ask("web", [*(node(f"n{n}") for n in range(300)), deployment("web", 1, "1m")])

    assert (answer["more"], answer["at_least"]) == (32_999, False)
    assert answer["shortages"] == [{"reason": "Too many pods", "nodes": 300}]


def test_a_count_that_stops_early_says_so_and_goes_on_to_what_is_required(ask, monkeypatch):
    monkeypatch.setattr("moorage.planning.capacity._MOST_PODS", 10)
    objects = [node("a", zone="a"), deployment("web", 0, topologySpreadConstraints=[spread("web")])]

    stopped, checked = ask("web", objects), ask("web", objects, "--check", "200")

    assert (stopped["more"], stopped["at_least"], checked["more"], checked["at_least"]) == (10, True, 110, False)


def test_nothing_is_preempted_and_a_note_says_so(ask):
    urgent = document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)
    objects = [node("a"), urgent, running("low", "a", 3)]

    high, equal = (
        ask("web", [*objects, deployment("web", 0, 1, **spec)]) for spec in ({"priorityClassName": "urgent"}, {})
    )

    assert (high["more"], equal["notes"]) == (1, [])
    assert "Nothing is preempted" in high["notes"][0]


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--check"], 0), (["--check", "5"], 0), (["--check", "6"], 1)])
def test_check(command, flags, status):
    assert command("web", [*TWO, deployment("web", 3, 1)], *flags)[0] == status


def test_added_nodes_count(ask):
    assert ask("web", [*TWO, deployment("web", 3, 1)], "--add-nodes", "a=2")["more"] == 13


@pytest.mark.parametrize(("target", "words"), [("sts/web", "it has deploy/default/web"), ("web", "several workloads")])
def test_a_name_that_means_no_one_workload_is_an_error(command, target, words):
    status, text = command(target, [*TWO, deployment("web"), pod("web")])

    assert status == 2
    assert words in text


def test_the_manual_shows_what_is_printed():
    run_tutorial(ROOT / "docs/reference/capacity.md")
