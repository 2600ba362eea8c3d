"""A gang falls whole, and so loses members on other nodes that a preemptor's own rules may count on."""

import pytest

import moorage
from tests.support.builders import document, node, pod, with_metadata, with_spec
from tests.support.job_sets import job_set, role
from tests.support.ray import settled

ZONE = "topology.kubernetes.io/zone"
NODES = [with_metadata(node(name, cpu="4"), labels={"kubernetes.io/hostname": name, ZONE: "z"}) for name in "abc"]
TERM = {"labelSelector": {"matchLabels": {"jobset.sigs.k8s.io/jobset-name": "run"}}, "topologyKey": ZONE}
NEAR = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}


def priority_class(name, value):
    return document("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": value}


@pytest.mark.parametrize("has_other_victim", [False, True])
def test_a_pod_spares_the_gang_that_it_must_be_near(has_other_victim):
    _, dump = settled(*NODES[:2], job_set(role("a", 2)))
    dearer = with_spec(pod("dearer", cpu="4"), nodeName="c", priorityClassName="middle")
    urgent = with_spec(pod("urgent", cpu="4"), priorityClassName="high", affinity=NEAR)
    objects = [*dump, priority_class("high", 9), priority_class("middle", 5), urgent]
    plan = moorage.plan(moorage.load(objects=objects + [NODES[2], dearer] * has_other_victim))
    [planned] = [each for each in plan.pods if each.name == "urgent"]
    assert (planned.node, plan.summary.evicted) == (("c", 1) if has_other_victim else (None, 0))
