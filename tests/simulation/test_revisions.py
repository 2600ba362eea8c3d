"""Which template a missing pod is made from, and how many pods a StatefulSet replaces at once."""

import pytest

from tests.simulation.test_rollouts import course, dumped, edited, groups, nodes, pace, plan, repelling, web
from tests.support.builders import with_metadata, with_spec
from tests.support.gang_builders import lws
from tests.workloads.documents import workload

TOO_LARGE = {"resources": {"requests": {"cpu": "100"}}}
GPU_NODES = nodes(8, "64", resources={"nvidia.com/gpu": "8"})
# A server with the feature gate fills this in.
GATE = with_metadata(
    workload("StatefulSet", replicas=0, updateStrategy={"rollingUpdate": {"maxUnavailable": 1}}), name="db", uid="db"
)


def limited(replicas, size=2, **limits):
    return lws(size, replicas, rolloutStrategy={"rollingUpdateConfiguration": limits})


def placed(result):
    return sorted(each.name for each in result.pods if each.node)


@pytest.mark.parametrize("source", ["the stored set", "its pods", "a dump at the partition"])
@pytest.mark.parametrize(
    ("replicas", "missing", "made"),
    [(3, [], ["llm-2", "llm-2-1"]), (2, ["llm-0", "llm-0-1"], ["llm-0", "llm-0-1"]), (2, ["llm-1-1"], ["llm-1-1"])],
    ids=["a further group", "a lost group", "a lost worker"],
)
def test_below_a_partition_a_group_has_the_old_template(source, replicas, missing, made):
    stored, *pods = (each for each in groups(lws(2, 2)) if each["metadata"]["name"] not in missing)
    after = edited(limited(replicas, partition=replicas), **TOO_LARGE)
    given = {
        "the stored set": [stored, after],
        "its pods": [after],
        "a dump at the partition": [with_metadata(after, uid="stored")],
    }
    result = plan(*GPU_NODES, *pods, *given[source])

    assert (placed(result), result.summary.pending, result.removed) == (made, 0, [])
    assert not any(each.updated or each.stalled for each in result.rollouts)


@pytest.mark.parametrize("left_out", [[], ["ReplicaSet"], ["ReplicaSet", "Deployment"]], ids=str)
def test_a_deployment_scales_up_with_the_old_template_first(left_out):
    rule = repelling(matchLabelKeys=["pod-template-hash"])
    merged = {"matchLabels": {"app": "web"}}
    merged["matchExpressions"] = [{"key": "pod-template-hash", "operator": "In", "values": ["old"]}]
    stored, replica_set, *pods = dumped(web(replicas=2, pod=rule), [0, 1])
    pods = [with_spec(each, **repelling(matchLabelKeys=["pod-template-hash"], labelSelector=merged)) for each in pods]
    dump = [each for each in (stored, replica_set, *pods) if each["kind"] not in left_out]

    result = plan(*nodes(4), *dump, web(cpu="100", replicas=4, pod=rule, strategy=pace(1, 0)))

    assert (course(result), result.summary.pending) == (("stalls", 1, 0), 1)
    assert placed(result) == ["web-old-p0", "web-old-p1"]
    assert sorted(each.node for each in result.pods if each.node) == ["n2", "n3"]


@pytest.mark.parametrize(("others", "down"), [([], 1), ([GATE], 2), ([with_metadata(GATE, uid="")], 1)])
def test_a_stateful_set_takes_several_down_only_where_a_stored_one_shows_the_gate(others, down):
    before = web("StatefulSet", replicas=3, podManagementPolicy="Parallel")
    after = with_spec(edited(before, **TOO_LARGE), updateStrategy={"rollingUpdate": {"maxUnavailable": 2}})
    result = plan(*nodes(3), *others, *dumped(before, range(3)), after)

    assert len(result.removed) == down
    assert any("MaxUnavailableStatefulSet" in each for each in result.warnings) == (down == 1)


def test_the_set_itself_may_show_it():
    before = web("StatefulSet", replicas=4, updateStrategy={"rollingUpdate": {"maxUnavailable": 2}})

    assert course(plan(*nodes(4), *dumped(before, range(4)), edited(before))) == ("ends", 2, 4)


@pytest.mark.parametrize(("others", "down"), [([], 2), ([GATE], 4)])
def test_so_does_a_leader_worker_set(others, down):
    result = plan(*GPU_NODES, *others, *groups(lws(2, 2)), edited(limited(2, maxUnavailable=2), **TOO_LARGE))

    assert len(result.removed) == down


@pytest.mark.parametrize(("others", "verdict"), [([], "stalls"), ([GATE], "ends")])
def test_without_the_gate_a_surge_that_has_no_room_holds_up_the_rest(others, verdict):
    after = edited(limited(2, maxUnavailable=1, maxSurge=1))

    assert course(plan(*GPU_NODES[:4], *others, *groups(lws(2, 2)), after))[0] == verdict
