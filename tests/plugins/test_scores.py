"""Each built-in score, weighted, against figures worked out from upstream's formulas."""

import pytest

from tests.support.builders import HOSTNAME, PREFERRED, node, pod, running, spread, taint, term
from tests.support.questions import configuration_file, scores, with_arguments

WEB = {"app": "web"}
SOFT = [taint(key, "PreferNoSchedule") for key in ("spot", "old")]
QUARTER_AND_HALF = [node("a", cpu=8, memory="8Gi"), node("b", cpu=4, memory="8Gi"), pod("p", cpu=2, memory="2Gi")]
WEB_ON_A = [node("a"), node("b"), running("web", "a", labels=WEB)]


def prefers_label(key, weight):
    return {"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}}


def prefers(kind):
    return {kind: {PREFERRED: [{"weight": 7, "podAffinityTerm": term("web")}]}}


def with_image(host, name, size):
    return {**host, "status": {**host["status"], "images": [{"names": [name], "sizeBytes": size}]}}


CASES = {
    "the mean of what is left": ("NodeResourcesFit", QUARTER_AND_HALF, [75, 62]),
    "even use of cpu and memory": ("NodeResourcesBalancedAllocation", QUARTER_AND_HALF, [100, 87]),
    "fewer soft taints": (
        "TaintToleration",
        [node("a"), node("b", taints=SOFT[:1]), node("c", taints=SOFT), pod("p")],
        [300, 150, 0],
    ),
    "preferences relative to the best node": (
        "NodeAffinity",
        [
            node("a", labels={"ssd": "1", "new": "1"}),
            node("b", labels={"ssd": "1"}),
            node("c"),
            pod("p", affinity={"nodeAffinity": {PREFERRED: [prefers_label("ssd", 10), prefers_label("new", 30)]}}),
        ],
        [200, 50, 0],
    ),
    "wanted company": ("InterPodAffinity", [*WEB_ON_A, pod("p", affinity=prefers("podAffinity"))], [200, 0]),
    "unwanted company": ("InterPodAffinity", [*WEB_ON_A, pod("p", affinity=prefers("podAntiAffinity"))], [0, 200]),
    "the wishes of pods already there": (
        "InterPodAffinity",
        [node("a"), node("b"), running("fan", "b", affinity=prefers("podAffinity")), pod("p", labels=WEB)],
        [0, 200],
    ),
    "the emptier domain": (
        "PodTopologySpread",
        [
            *WEB_ON_A,
            pod("p", topologySpreadConstraints=[spread("web", HOSTNAME, when="ScheduleAnyway")]),
        ],
        [0, 200],
    ),
    "an image's size, scaled by the share of nodes that have it": (
        "ImageLocality",
        [
            with_image(node("a"), "llm:latest", 1024 * 2**20),
            node("b"),
            pod("p", containers=[{"name": "main", "image": "llm"}]),
        ],
        [50, 0],
    ),
    "an image that is worth too little": (
        "ImageLocality",
        [with_image(node("a"), "llm:1", 46 * 2**20), node("b"), pod("p", containers=[{"name": "a", "image": "llm:1"}])],
        [0, 0],
    ),
    "images that are worth a point only together": (
        "ImageLocality",
        [
            with_image(node("a"), "llm:1", 46 * 2**20),
            node("b"),
            pod("p", containers=[{"name": name, "image": "llm:1"} for name in "ab"]),
        ],
        [1, 0],
    ),
}
RISING = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 50, "score": 10}]}
STRATEGIES = {
    "the mean of what is used": ({"type": "MostAllocated"}, [25, 37]),
    "weights of resources": (
        {"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 4}, {"name": "memory", "weight": 1}]},
        [25, 45],
    ),
    "a broken line": ({"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": RISING}, [50, 75]),
}


@pytest.mark.parametrize(("plugin", "objects", "expected"), CASES.values(), ids=CASES)
def test_a_score(plugin, objects, expected):
    assert scores(plugin, objects) == expected


@pytest.mark.parametrize(("strategy", "expected"), STRATEGIES.values(), ids=STRATEGIES)
def test_a_scoring_strategy(tmp_path, strategy, expected):
    config = configuration_file(tmp_path, with_arguments("NodeResourcesFit", scoringStrategy=strategy))
    assert scores("NodeResourcesFit", QUARTER_AND_HALF, config=config) == expected
