import copy
import json

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.planning.snapshot import snapshot
from moorage.report.plan import rollout_lines
from tests.support.builders import HOSTNAME, REQUIRED, node, pod, with_metadata, with_spec
from tests.support.gang_builders import lws
from tests.workloads.documents import claim_spec, document, owned_by, workload

WEB = {"matchLabels": {"app": "web"}}
LWS = "leaderworkerset.sigs.k8s.io/"
ENV = {"env": [{"name": "MODE", "value": "new"}]}


def nodes(count, cpu="4", **options):
    return [node(f"n{index}", cpu, **options) for index in range(count)]


def web(kind="Deployment", cpu="1", pod=None, **spec):
    return workload(kind, pod={"requests": {"cpu": cpu}, **(pod or {})}, **spec)


def repelling(**term):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": WEB, **term}]}}}


def pace(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def edited(manifest, **container):
    changed = copy.deepcopy(manifest)
    spec = changed["spec"]
    template = spec.get("template") or spec["leaderWorkerTemplate"]["workerTemplate"]
    template["spec"]["containers"][0] |= container or ENV
    return changed


def running(name, template, on, labels, owner):
    metadata = {"uid": name, "labels": template["metadata"]["labels"] | labels, **owner}
    return document("Pod", name, metadata, spec=template["spec"] | {"nodeName": on}, status={"phase": "Running"})


def revision(manifest, digest, places):
    labels = {"pod-template-hash": digest}
    template = copy.deepcopy(manifest["spec"]["template"])
    template["metadata"]["labels"] |= labels
    meta = {"uid": digest, **owned_by("Deployment", "web")}
    owner = owned_by("ReplicaSet", f"web-{digest}")
    return [
        document("ReplicaSet", f"web-{digest}", meta, spec={"template": template, "selector": WEB}),
        *(running(f"web-{digest}-{n}", template, f"n{on}", labels, owner) for n, on in enumerate(places)),
    ]


def dumped(manifest, places):
    """The workload, with a pod on each of the nodes with these numbers."""
    stored, template = with_metadata(manifest, uid="stored"), manifest["spec"]["template"]
    if manifest["kind"] == "Deployment":
        return [stored, *revision(manifest, "old", places)]
    owner = owned_by(manifest["kind"], "web")
    return [stored, *(running(f"web-{n}", template, f"n{on}", {}, owner) for n, on in enumerate(places))]


def plan(*objects):
    return moorage.plan(moorage.load(objects=objects))


def course(result):
    [rollout] = result.rollouts
    return "stalls" if rollout.stalled else "ends", rollout.steps, rollout.updated


COURSES = {
    "25% of three is one more and none fewer": (web(replicas=3), ("ends", 3, 3)),
    "so pods that repel each other stall": (web(replicas=3, pod=repelling()), ("stalls", 1, 0)),
    "as do pods that fill their nodes": (web(cpu="3", replicas=3), ("stalls", 1, 0)),
    "unless one may be missing": (web(cpu="3", replicas=3, strategy=pace(0, 1)), ("ends", 3, 3)),
    "as when both round to nothing": (web(cpu="3", replicas=3, strategy=pace(0, "10%")), ("ends", 3, 3)),
    "Recreate takes one step": (web(cpu="3", replicas=3, strategy={"type": "Recreate"}), ("ends", 1, 3)),
    "paused": (web(replicas=3, paused=True), ("ends", 0, 0)),
    "a StatefulSet needs no spare room": (web("StatefulSet", "3", replicas=3), ("ends", 3, 3)),
    "a partition": (web("StatefulSet", replicas=3, updateStrategy={"rollingUpdate": {"partition": 2}}), ("ends", 1, 1)),
    "OnDelete": (web("StatefulSet", replicas=3, updateStrategy={"type": "OnDelete"}), ("ends", 0, 0)),
    "nor does a DaemonSet": (web("DaemonSet", "3"), ("ends", 3, 3)),
    "whose percentage rounds up": (web("DaemonSet", updateStrategy=pace(0, "34%")), ("ends", 2, 3)),
    "its surge shares the node": (web("DaemonSet", "2", updateStrategy=pace(1, 0)), ("ends", 3, 3)),
    "and stalls if it cannot": (web("DaemonSet", "3", updateStrategy=pace(1, 0)), ("stalls", 1, 0)),
}


@pytest.mark.parametrize(("manifest", "expected"), COURSES.values(), ids=list(COURSES))
def test_a_changed_variable_rolls_out(manifest, expected):
    cluster = [*nodes(3), *dumped(manifest, range(3))]
    result = plan(*cluster, edited(manifest))

    assert course(result) == expected
    assert len(result.removed) == result.summary.placed == expected[2]
    assert result.warnings == []
    unchanged = plan(*cluster, manifest)
    assert (unchanged.rollouts, unchanged.pods, unchanged.removed) == ([], [], [])


def test_new_pods_have_a_hash_of_their_own():
    manifest = web(replicas=3, pod=repelling(matchLabelKeys=["pod-template-hash"]))
    as_admitted = repelling(labelSelector={"matchLabels": {"app": "web", "pod-template-hash": "old"}})
    stored, replica_set, *pods = dumped(manifest, range(3))
    result = plan(*nodes(3), stored, replica_set, *(with_spec(each, **as_admitted) for each in pods), edited(manifest))

    assert course(result) == ("ends", 3, 3)
    assert sorted(each.node for each in result.pods) == ["n0", "n1", "n2"]


def test_a_stall_names_its_step_and_gives_the_schedulers_reason():
    before = web("StatefulSet", replicas=3)
    result = plan(*nodes(2), node("n2", "1"), *dumped(before, [2, 1, 0]), web("StatefulSet", "3500m", replicas=3))

    assert result.removed == ["default/web-2", "default/web-1", "default/web-0"]
    headline, reason = (line.text.strip() for line in list(rollout_lines(result, wide=False))[1:3])
    assert headline == "StatefulSet default/web stalls at step 3, with 2 of 3 pods updated"
    assert reason.startswith("web-0 stays pending: 0/3 nodes are available: 3 Insufficient cpu.")


@pytest.mark.parametrize(("limit", "expected"), [("3", ("stalls", 1, 0)), ("4", ("ends", 3, 3))])
def test_a_quota_counts_the_surge(limit, expected):
    quota = document("ResourceQuota", "q", spec={"hard": {"pods": limit}})
    result = plan(*nodes(3), quota, *dumped(web(replicas=3), range(3)), edited(web(replicas=3)))

    assert course(result) == expected
    assert ("exceeded quota: q" in (result.rollouts[0].message or "")) == (limit == "3")
    assert result.summary.pending == (limit == "3")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("replicas", [0, 2, 6])
def test_template_and_replicas_change_together(kind, replicas):
    result = plan(*nodes(3), *dumped(web(kind, replicas=3), range(3)), edited(web(kind, replicas=replicas)))

    assert (result.rollouts[0].stalled, result.rollouts[0].updated) == (False, replicas)
    assert (len(result.removed), result.summary.placed, result.summary.pending) == (3, replicas, 0)
    assert not any("-old-" in each.name for each in result.pods)


@pytest.mark.parametrize(
    ("kind", "gone"), [("Deployment", "web-old-1"), ("ReplicaSet", "web-1"), ("StatefulSet", "web-2")]
)
def test_scaling_down_frees_room_and_quota(kind, gone):
    quota = document("ResourceQuota", "q", spec={"hard": {"pods": "3"}})
    cluster = [*nodes(2, "2"), quota, *dumped(web(kind, replicas=3), [0, 1, 1]), pod("p", "1")]
    result = plan(*cluster, web(kind, replicas=2))

    assert plan(*cluster).summary.placed == 0
    assert (result.removed, result.rollouts, result.summary.placed) == ([f"default/{gone}"], [], 1)


def test_old_pods_go_in_the_controllers_order():
    manifest = web(replicas=5, strategy=pace(0, 1))
    stored, replica_set, *pods = dumped(manifest, [0, 1, 1, 2, 3])
    pods[4]["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    pods[3]["metadata"]["annotations"] = {"controller.kubernetes.io/pod-deletion-cost": "-1"}

    result = plan(*nodes(4), stored, replica_set, *pods, edited(manifest))

    assert result.removed[:3] == ["default/web-old-4", "default/web-old-3", "default/web-old-1"]


@pytest.mark.parametrize(("policy", "verdict"), [("OrderedReady", "stalls"), ("Parallel", "ends")])
def test_a_pod_that_is_not_ready_holds_up_an_ordered_set(policy, verdict):
    manifest = web("StatefulSet", replicas=2, podManagementPolicy=policy)
    dump = dumped(manifest, [0, 0])
    dump[1]["status"]["conditions"] = [{"type": "Ready", "status": "False"}]

    assert course(plan(*nodes(1), *dump, edited(manifest)))[0] == verdict


def test_a_roll_out_under_way_goes_on_only_when_a_file_steers_it():
    old = web(cpu="3", replicas=3)
    new = edited(old, image="app:2")
    dump = [*nodes(4), with_metadata(new, uid="d"), *revision(old, "old", range(3)), *revision(new, "new", [3])]

    for result in plan(*dump), plan(*dump, new):
        assert (result.rollouts, result.removed, result.pods) == ([], [], [])
    assert course(plan(*dump, with_spec(new, strategy=pace(1, 1)))) == ("ends", 1, 3)
    assert plan(*dump, old).removed == ["default/web-new-0"]


def test_a_manifest_is_compared_with_what_the_input_has():
    manifest = web(replicas=2)
    _, replica_set, *pods = dumped(manifest, [0, 0])

    assert plan(*nodes(1), replica_set, *pods, manifest).rollouts == []
    assert course(plan(*nodes(1), replica_set, *pods, edited(manifest)))[2] == 2
    assert plan(*nodes(1), *pods, manifest).rollouts == []
    assert course(plan(*nodes(1), *pods, edited(manifest, image="app:2")))[2] == 2
    nowhere = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]}
    moved = web(replicas=2, pod={"affinity": {"nodeAffinity": {REQUIRED: nowhere}}})
    assert course(plan(*nodes(1), *pods, moved)) == ("stalls", 1, 0)


def test_what_a_snapshot_dropped_is_no_change():
    manifest = edited(web(replicas=2))
    taken = snapshot(moorage.load(objects=[*nodes(1), *dumped(manifest, [0, 0])])._manifests)

    assert "MODE" not in json.dumps(taken)
    assert plan(taken, manifest).rollouts == []
    assert course(plan(taken, edited(manifest, image="app:2")))[2] == 2


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("has_details", [True, False])
def test_what_bears_only_on_moves_is_no_change_whether_or_not_a_snapshot_has_it(kind, has_details):
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "logs", "hostPath": {"path": "/secret"}}]
    manifest = web(kind, replicas=2, pod={"volumes": volumes})
    manifest["spec"]["template"]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    stored = web(kind, replicas=2, pod={"volumes": [{"name": "shm", "emptyDir": {}}, {"name": "logs"}]})
    dump = dumped(manifest if has_details else stored, [0, 0])
    taken = snapshot(moorage.load(objects=[*nodes(1), *dump])._manifests)

    assert "secret" not in json.dumps(taken)
    assert plan(taken, manifest).rollouts == []


def test_a_restart_and_a_later_dump_are_no_change():
    manifest = web("StatefulSet")
    restarted = copy.deepcopy(manifest)
    restarted["spec"]["template"]["metadata"]["annotations"] = {"kubectl.kubernetes.io/restartedAt": "then"}
    dump = [*nodes(1), *dumped(restarted, [0])]

    assert plan(*dump, manifest).rollouts == []
    assert plan(*dump, with_metadata(edited(manifest), uid="stored", generation=2)).rollouts == []
    assert course(plan(*dump, with_metadata(edited(manifest), uid="stored"))) == ("ends", 1, 1)


def test_a_daemon_set_leaves_the_nodes_that_it_no_longer_selects():
    after = web("DaemonSet", pod={"nodeSelector": {HOSTNAME: "n1"}})
    result = plan(*nodes(3), *dumped(web("DaemonSet"), range(3)), after)

    assert (course(result), len(result.removed), [each.node for each in result.pods]) == (("ends", 1, 1), 3, ["n1"])


def test_new_pods_get_their_ephemeral_claims():
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(storageClassName="c")}}}
    storage = document("StorageClass", "c", provisioner="disk.example.com")
    after = web(replicas=2, pod={"volumes": [scratch]})

    assert course(plan(*nodes(1), storage, *dumped(web(replicas=2), [0, 0]), after)) == ("ends", 2, 2)


def test_old_pods_that_new_ones_preempt_are_replaced_too():
    high = document("PriorityClass", "high", value=10)
    after = web(cpu="3", replicas=3, pod={"priorityClassName": "high"})
    result = plan(*nodes(3), high, *dumped(web(cpu="3", replicas=3), range(3)), after)

    assert (course(result), result.summary.evicted, result.summary.pending) == (("ends", 3, 3), 3, 0)


def groups(manifest):
    """Two groups of two, a pod on each node."""
    template = {"metadata": {"labels": {}}, "spec": manifest["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]}
    return [with_metadata(manifest, uid="stored")] + [
        running(
            f"llm-{group}" + "-1" * worker,
            template,
            f"n{2 * group + worker}",
            {f"{LWS}name": "llm", f"{LWS}group-index": str(group), f"{LWS}worker-index": str(worker)},
            owned_by("StatefulSet", f"llm-{group}" if worker else "llm"),
        )
        for group in range(2)
        for worker in range(2)
    ]


GROUP_COURSES = {
    "in place": (4, {}, 2, ("ends", 2, 2), 4),
    "one leader after the other": (4, {"maxUnavailable": 2}, 2, ("ends", 2, 2), 4),
    "down to a partition": (4, {"partition": 1}, 2, ("ends", 1, 1), 2),
    "a surge goes again": (6, {"maxSurge": 1, "maxUnavailable": 0}, 2, ("ends", 3, 2), 4),
    "and needs room for a whole group": (5, {"maxSurge": 1, "maxUnavailable": 0}, 2, ("stalls", 1, 0), 0),
    "larger groups": (6, {}, 3, ("ends", 2, 2), 6),
    "of which only one fits": (5, {}, 3, ("stalls", 2, 1), 3),
}


@pytest.mark.parametrize(("count", "limits", "size", "expected", "placed"), GROUP_COURSES.values(), ids=GROUP_COURSES)
def test_a_leader_worker_set_rolls_by_groups(count, limits, size, expected, placed):
    cluster = [*nodes(count, "64", resources={"nvidia.com/gpu": "8"}), *groups(lws(2, 2))]
    result = plan(*cluster, edited(lws(size, 2, rolloutStrategy={"rollingUpdateConfiguration": limits})))

    assert (course(result), result.summary.placed) == (expected, placed)
    assert plan(*cluster, lws(2, 2)).rollouts == []
    assert plan(*cluster, lws(2, 1)).removed == ["default/llm-1", "default/llm-1-1"]


@pytest.mark.parametrize(("limits", "field"), [(pace(0, 0), "maxUnavailable"), (pace("two", 1), "maxSurge")])
def test_a_wrong_strategy_is_an_error(limits, field):
    with pytest.raises(InputError, match=f"Deployment default/web: spec.strategy.rollingUpdate.{field}"):
        plan(*nodes(1), *dumped(web(), [0]), edited(web(strategy=limits)))
