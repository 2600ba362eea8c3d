"""Errors, warnings, overlays and snapshots of gangs."""

import json

import pytest

import moorage
from tests.cli.command import answer, listed
from tests.support.builders import ZONE, document, with_spec
from tests.support.gang_builders import (
    RACK,
    bound,
    coscheduling_group,
    hard,
    hypernode,
    kueue_job,
    kueue_topology,
    lws,
    marked_pod,
    members,
    plan_of,
    pod_group,
    racks,
    task,
    volcano_job,
)

NODES = racks({"a/r1": 2, "a/r2": 2})
EVERY_NODE = {"regexMatch": {"pattern": "."}}
ERRORS = {
    "a mode": (
        [lws(2, networkTopology={"mode": "firm"})],
        "spec.networkTopology.mode: .*'firm'; expected hard or soft",
    ),
    "a mode in a list": (
        [pod_group(1, subGroupPolicy=[{"networkTopology": {"mode": "Hard"}}])],
        r"subGroupPolicy\[0\].networkTopology.mode: .*expected hard or soft",
    ),
    "a negative tier": ([lws(2, networkTopology=hard(-1))], "spec.networkTopology.highestTierAllowed: .* >= 0"),
    "an annotation": ([lws(2, annotations={"volcano.sh/network-topology-mode": "x"})], "topology-mode: .*hard or soft"),
    "a task's minimum": ([volcano_job(task("w", 1, minAvailable=2))], r"tasks\[0\].minAvailable"),
    "a cycle": ([hypernode("x", 1, "y"), hypernode("y", 2, "x")], "cycle: x contains y contains x"),
    "a second parent": (
        [hypernode("x", 1), hypernode("y", 2, "x"), hypernode("z", 2, "x")],
        "x has two parents: y and z",
    ),
    "a node's second parent": ([hypernode(name, 1, selector=EVERY_NODE) for name in "xy"], "a-r1-0 has two .* x and y"),
}


@pytest.mark.parametrize(("objects", "message"), ERRORS.values(), ids=ERRORS)
def test_bad_input_is_named(objects, message):
    with pytest.raises(moorage.InputError, match=message):
        plan_of(*NODES, *objects)


WARNINGS = {
    "tier 0": ([lws(2, gpus=1, networkTopology=hard(0))], "tier 0 is a single node"),
    "queues, once": ([pod_group(1, name, queue="q") for name in "ab"], "Queue q is not in the input"),
    "a misspelt tier": ([lws(2, networkTopology={"highestTierallowed": 2})], "did you mean highestTierAllowed?"),
    "a misspelt topology": ([lws(2, networktopology=hard(1))], "did you mean networkTopology?"),
    "a misplaced topology": ([lws(2, templates={"networkTopology": hard(1)})], "belongs at spec.networkTopology"),
    "a topology on another kind": ([coscheduling_group(2, networkTopology=hard(1))], "only a LeaderWorkerSet"),
    "a misspelt minimum": ([pod_group(1, minMembers=2)], "did you mean minMember?"),
    "KAI's marker, once": (
        [marked_pod(name, 1, {"pod-group-name": "g"}) for name in "ab"],
        "pod-group-name is ignored",
    ),
    "a native PodGroup": ([document("scheduling.k8s.io/v1alpha2", "PodGroup", "g")], "PodGroup is not supported"),
    "a Volcano Job that awaits a task which awaits it": (
        [volcano_job(task("w", 1), task("launcher", 1, dependsOn={"name": ["w"]}))],
        "never starts unless minAvailable is 1 or less",
    ),
}


@pytest.mark.parametrize(("objects", "text"), WARNINGS.values(), ids=WARNINGS)
def test_what_is_not_honoured_gets_one_warning(objects, text):
    [warning] = plan_of(*NODES, *objects).warnings
    assert text in warning


def test_valid_fields_that_are_not_read_get_none():
    objects = [
        lws(1, rolloutStrategy={"type": "RollingUpdate"}, networkConfig={}, templates={"restartPolicy": "None"}),
        volcano_job(task("w", 1, policies=[], topologyPolicy="none"), minSuccess=1, plugins={}, maxRetry=1),
        pod_group(1, minResources={"cpu": 1}),
        coscheduling_group(1, minResources={"cpu": 1}, scheduleTimeoutSeconds=10),
    ]
    assert plan_of(*NODES, *objects).warnings == []


def test_a_job_of_each_group_may_have_the_same_name():
    plan = plan_of(*NODES, volcano_job(task("w", 2, 1)), kueue_job(2, 1, podset_required_topology=RACK))
    assert (plan.summary.placed, len(plan.gangs)) == (4, 2)


def test_a_fragment_patches_an_lws_and_an_omitted_replicas_stays():
    first = lws(3, replicas=2, networkTopology=hard(1))
    scaled = plan_of(*NODES, first, first | {"spec": {"replicas": 1}})
    assert (scaled.summary.placed, scaled.summary.pending) == (0, 3)
    loosened = plan_of(*NODES, first, with_spec(lws(3), replicas=None))
    assert (loosened.summary.placed, loosened.summary.pending) == (3, 3)


def test_a_topology_that_a_volcano_jobs_manifest_drops_is_removed():
    in_cluster = volcano_job(task("w", 3), networkTopology=hard(1))
    in_cluster["metadata"]["uid"] = "u"
    assert plan_of(*NODES, in_cluster, volcano_job(task("w", 3))).summary.placed == 3


TOPOLOGIES = {"labels": [], "Kueue": [kueue_topology(ZONE)], "HyperNodes": [hypernode("s", 1, selector=EVERY_NODE)]}


@pytest.mark.parametrize("topology", TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_a_snapshot_plans_the_same(topology):
    done, last = members(2, 1)
    given = listed(
        *NODES,
        *topology,
        *(pod_group(2), bound(done, "a-r1-0", "Succeeded"), last),
        lws(5, gpus=4, networkTopology=hard(1)),
        volcano_job(task("w", 2, 1), networkTopology=hard(1)),
        kueue_job(2, 1, name="k", podset_required_topology=ZONE),
        marked_pod("kai", 1, {"pod-group-name": "x"}),
    )
    saved = json.dumps(answer("snapshot", "-f", "-", stdin=given))
    before, after = (answer("plan", "-f", "-", stdin=text) for text in (given, saved))
    assert len(before["gangs"]) == 4
    assert after == before
