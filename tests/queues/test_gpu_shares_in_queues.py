"""What shares of a GPU cost in each project's queues."""

import pytest

import moorage
from tests.support.builders import document, pod, with_metadata
from tests.support.gpu_shares import (
    GPU,
    annotated,
    fraction,
    gpu_node,
    hami,
    hami_node,
    kai,
    on_group,
    outcome,
    volcano,
    volcano_node,
    whole,
)
from tests.support.questions import planned
from tests.support.volcano_shares import queue


def kai_queue(name, quota=0, limit=-1):
    free = {"quota": -1, "limit": -1}
    terms = {"gpu": {"quota": quota, "limit": limit, "overQuotaWeight": 1}, "cpu": free, "memory": free}
    return document("scheduling.run.ai/v2", "Queue", name, spec={"resources": terms})


def queued(made, name="a", label="kai.scheduler/queue"):
    return with_metadata(made, labels=made["metadata"].get("labels", {}) | {label: name})


@pytest.mark.parametrize(
    ("limit", "pods", "expected"),
    [
        (1, [fraction(0.1)] * 11, "y" * 10 + "n"),
        (0.3, [fraction(0.1)] * 4, "yyyn"),
        (1.5, [fraction(0.5), whole(), fraction(0.1)], "yyn"),
        (1, [kai(fraction="0.4", fraction_num_devices=n) for n in "32"], "ny"),
        (0.5, [kai(memory="4000")] * 3, "yyn"),
        (0, [fraction(0.1)], "n"),
    ],
)
def test_kai_charges_the_fraction(limit, pods, expected):
    assert outcome([gpu_node(4), kai_queue("a", limit=limit)], [queued(each) for each in pods]) == expected


def test_fractions_are_shown_as_such():
    objects = [gpu_node(4), kai_queue("a", limit=0.5), *(queued(fraction(0.3, name)) for name in "pq")]
    assert f"uses 0.3 of 0.5 {GPU} (its limit), and 0.3 more is asked" in planned(objects)["q"].message
    (shown,) = (each for each in moorage.plan(moorage.load(objects=objects)).queues if each.name == "a")
    assert (shown.accounts[0].used, shown.accounts[0].ceiling) == (0.3, 0.5)


def test_kai_reclaims_a_fraction():
    there = [queued(on_group(fraction(0.5, name), "x"), "b") for name in "rs"]
    made = planned([gpu_node(1), kai_queue("a", 0.5), kai_queue("b", 0.5), *there, queued(fraction(0.5))])["p"]
    assert (made.node, len(made.victims)) == ("n", 1)


@pytest.mark.parametrize("asked", [volcano(n=2, memory=200), volcano(percent=50)])
def test_volcano_charges_the_memory_of_every_card(asked):
    limited = queue("a", capability={"volcano.sh/vgpu-memory": 900})
    made = annotated(pod("p", resources=asked), {"scheduling.volcano.sh/queue-name": "a"})
    assert outcome([volcano_node(800, 800), limited], [made] * 3) == "yyn"


def test_kueue_counts_what_no_node_lists():
    api, quotas = "kueue.x-k8s.io/v1beta2", {GPU: 9, "nvidia.com/gpumem": 250}
    flavor = {"name": "f", "resources": [{"name": name, "nominalQuota": each} for name, each in quotas.items()]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}]}
    cluster = [
        hami_node(800),
        document(api, "ResourceFlavor", "f"),
        document(api, "ClusterQueue", "c", spec=spec),
        document(api, "LocalQueue", "a", "default", spec={"clusterQueue": "c"}),
    ]
    made = queued(pod("p", resources=hami(memory=100)), label="kueue.x-k8s.io/queue-name")
    assert outcome(cluster, [made] * 3) == "yyn"
