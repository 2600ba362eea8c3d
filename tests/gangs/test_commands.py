"""`plan`, `explain`, `topology` and `recommend`, as a user runs them."""

import pytest
import yaml

import moorage as library
from tests.cli.command import answer, listed, moorage
from tests.support.builders import GPU, document, node, running, with_spec
from tests.support.gang_builders import (
    LWS,
    RACK,
    bound,
    hard,
    hypernode,
    kueue_job,
    lws,
    members,
    plan_of,
    pod_group,
    racks,
    task,
    volcano_job,
)

NODES = racks({"a/r1": 2, "a/r2": 3, "b/r1": 1})


def shown(*arguments, objects):
    done = moorage(*arguments, "-f", "-", stdin=listed(*objects))
    assert done.returncode == 0, done.stderr
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def explained(target, *objects):
    return library.explain(library.load(objects=[*NODES, *objects]), target)


def advice(*objects, target=()):
    return answer("recommend", *target, "-f", "-", stdin=listed(*NODES, *objects))


def test_a_plan_shows_each_gang_and_its_reason_once():
    lines = shown("plan", objects=[*NODES, lws(3, replicas=2, networkTopology=hard(1))])
    assert {"default llm-0 placed 3/3 1 a/r2 rack", "default llm-1 waiting 0/3 - - -"} <= set(lines)
    assert sum("needs 3 nodes" in line for line in lines) == 1


TARGETS = {
    "lws/llm": ["llm-0", "llm-1"],
    "llm": ["llm-0", "llm-1"],
    "gang/llm-1": ["llm-1"],
    "gang/default/llm-1": ["llm-1"],
    "podgroup/g": ["g"],
    "vcjob/train": ["train"],
}


@pytest.mark.parametrize(("target", "names"), TARGETS.items(), ids=TARGETS)
def test_explain_finds_gangs_and_judges_each_alone(target, names):
    result = explained(target, lws(6, replicas=2), pod_group(2), *members(2), volcano_job(task("w", 2)))
    assert ([(each.name, each.placed) for each in result.gangs], result.pods) == ([(name, True) for name in names], [])


def test_an_unknown_gang_is_an_error_that_offers_others():
    with pytest.raises(library.InputError, match=r"no gang of gang/lm .* default/llm-0"):
        explained("gang/lm", lws(2))


def test_explain_gives_each_tiers_best_domains():
    lines = shown("explain", "lws/llm", objects=[*NODES, lws(4, networkTopology=hard(1))])
    assert lines[0] == "Gang default/llm-0 cannot be placed as things stand."
    assert {"1 rack yes a/r2 3 3 pods", "a/r1 2 2 pods", "2 zone no a 5 5 pods"} <= set(lines)


def test_a_member_that_fits_alone_is_told_its_gangs_verdict():
    result = explained("llm-0-1", lws(4, networkTopology=hard(1)))
    [pod], [gang] = result.pods, result.gangs
    assert (pod.message, pod.gang, gang.placed) == (None, "llm-0", False)
    assert gang.message in pod.notes[0]


def test_topology_sums_what_is_free_and_names_nodes_outside_a_level():
    cordoned = with_spec(NODES[0], unschedulable=True)
    objects = [*NODES, cordoned, node("stray", zone="b"), running("p", "a-r2-0", "1500m", resources={GPU: 3})]
    lines = shown("topology", objects=objects)
    assert "a/r2 1 rack 3 190.5/192 48Gi/48Gi 21/24" in lines
    assert "a/r1 1 rack 2 (1 cordoned) 64/128 16Gi/32Gi 8/16" in lines
    assert f"Tier 1: 1 node in no rack (no label {RACK}): stray" in lines
    assert "stray 0 node 1 4/4 16Gi/16Gi 0/0" in shown("topology", "-o", "wide", objects=objects)
    zone_b = answer("topology", "-f", "-", stdin=listed(*objects))["cluster"]["children"][1]
    assert ([each["name"] for each in zone_b["children"]], zone_b["free"]["cpu"]) == (["b/r1", "stray"], 68)


def test_topology_follows_hypernodes():
    tree = [hypernode("leaf", 1, selector={"regexMatch": {"pattern": "^a"}}), hypernode("spine", 2, "leaf")]
    result = answer("topology", "-f", "-", stdin=listed(*NODES, *tree))
    assert [each["name"] for each in result["cluster"]["children"]] == ["spine", "b-r1-0"]
    assert result["tiers"][1]["outside"] == ["b-r1-0"]


def test_a_large_topology_keeps_the_roomiest_domains():
    lines = shown("topology", objects=racks({f"{zone}/r{n}": 1 + (n == 77) for zone in "abc" for n in range(100)}))
    assert len(lines) < 70
    assert sum("/r77 " in line for line in lines) == 3


FOUR_PODS = {
    "LeaderWorkerSet": [lws(4, networkTopology=hard(1))],
    "Volcano Job": [volcano_job(task("a", 1, 7), task("b", 3), networkTopology=hard(1))],
    "PodGroup": [*members(4), pod_group(4, networkTopology=hard(1))],
    "Job": [kueue_job(4, podset_required_topology=RACK)],
}


@pytest.mark.parametrize("objects", FOUR_PODS.values(), ids=FOUR_PODS)
def test_the_recommended_setting_places_the_workload(objects):
    result = advice(*objects)
    assert ([each["groups"] for each in result["tiers"]], result["tier"]) == ([0, 0, 1, 1, 1], 2)
    patch = objects[-1] | {"spec": yaml.safe_load(result["setting"])["spec"]}
    assert [plan_of(*NODES, *objects, *more).summary.placed for more in ([], [patch])] == [0, 4]


def test_the_tier_must_hold_every_replica():
    result = advice(lws(2, replicas=3))
    assert ([each["groups"] for each in result["tiers"]], result["tier"]) == ([0, 2, 2, 2, 3], 4)
    assert "mode: soft" in result["setting"]


def test_recommend_says_what_is_short():
    lines = shown("recommend", objects=[*NODES, lws(4, replicas=2)])
    assert "No tier holds it: at most 1 of 2 groups fit." in lines
    assert lines[-1].endswith("needs 4 nodes with 8 nvidia.com/gpu free; the cluster has 2.")


def test_recommend_honours_exclusive_topology_and_quota():
    exclusive = advice(lws(2, gpus=1, annotations={f"{LWS}exclusive-topology": "topology.kubernetes.io/zone"}))
    quota = document("v1", "ResourceQuota", "q", "default", spec={"hard": {"pods": 7}})
    limited = advice(lws(2, gpus=1), quota)
    assert [each["tiers"][1]["groups"] for each in (exclusive, limited)] == [2, 3]
    assert "exceeded quota" in limited["tiers"][1]["message"]


def test_its_own_running_pods_leave_their_room_but_others_do_not():
    own = [bound(pod, f"a-r2-{n}") for n, pod in enumerate(members(2))]
    assert advice(pod_group(2), *own, running("p", "a-r1-0", resources={GPU: 1}))["tiers"][1]["groups"] == 1


def test_one_of_several_workloads_must_be_named():
    both = volcano_job(task("w", 2)), kueue_job(3)
    done = moorage("recommend", "job/train", "-f", "-", stdin=listed(*NODES, *both))
    assert done.returncode == 2
    assert "vcjob/default/train, job.batch/default/train" in done.stderr
    assert advice(*both, target=["job.batch/default/train"])["size"] == 3
