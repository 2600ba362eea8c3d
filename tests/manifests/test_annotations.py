"""Kueue's topology annotations, written so that they do nothing."""

import pytest

import moorage
from moorage.api.gangs.kueue import GROUP_NAME, PREFIX, REQUIRED, SLICE_SIZE
from tests.support.builders import node, pod, with_metadata
from tests.support.job_sets import job_set, role, runtime, step

ASKED = {REQUIRED: "kubernetes.io/hostname"}
SLIP = {f"{PREFIX}podset-required-topolgy": "rack"}


def on_job(**metadata):
    made = role("a")
    made["template"]["metadata"] = metadata
    return job_set(made)


def as_label():
    made = role("a")
    made["template"]["spec"]["template"]["metadata"] = {"labels": {REQUIRED: "rack"}}
    return job_set(made)


def doubts(workload):
    findings = moorage.plan(moorage.load(objects=[node("n"), workload])).findings
    return [each.message for each in findings if each.code == "misspelt"]


IDLE = {
    "on the workload": (job_set(role("a"), annotations=ASKED), "belongs in the annotations of a pod template"),
    "on a Job's template": (on_job(annotations=ASKED), "spec.replicatedJobs[0].template.metadata.annotations"),
    "as a label": (as_label(), "template.spec.template.metadata.labels"),
    "a slip": (job_set(role("a", annotations=SLIP)), f"did you mean {REQUIRED}?"),
    "a slip in a runtime": (runtime(step("node", annotations=SLIP)), f"did you mean {REQUIRED}?"),
    "a slip on a pod": (with_metadata(pod("p"), annotations=SLIP), f"did you mean {REQUIRED}?"),
    "another prefix": (job_set(role("a", annotations={"kueue.k8s.io/podset-required-topology": "rack"})), REQUIRED),
    "a size alone": (job_set(role("a", annotations={SLICE_SIZE: "2"})), "is ignored without"),
}
OTHERS = ("pod-group-total-count", "pod-group-serving", "pod-index-offset", "podset", "role-hash", "topology")
SOUND = {
    "on the pods": job_set(role("a", annotations=ASKED)),
    "on both": job_set(role("a", annotations=ASKED), annotations=ASKED),
    "Kueue's others": job_set(role("a", annotations={GROUP_NAME: "g"} | {PREFIX + each: "1" for each in OTHERS})),
    "stored": with_metadata(job_set(role("a"), annotations=ASKED), uid="stored"),
}


@pytest.mark.parametrize("case", IDLE)
def test_is_a_doubt(case):
    workload, said = IDLE[case]
    [message] = doubts(workload)
    assert said in message


@pytest.mark.parametrize("case", SOUND)
def test_is_no_doubt(case):
    assert doubts(SOUND[case]) == []
