"""Where an Argo Rollout's steps begin, and what holds for any of them."""

import random

import pytest

import moorage
from moorage.api.errors import InputError
from tests.support.builders import node, with_metadata, with_spec
from tests.support.seeds import seeds
from tests.workloads.documents import document, owned_by, workload

HASH = "rollouts-pod-template-hash"
PAUSE = {"pause": {}}


def rollout(image, replicas=4, **canary):
    spec = workload("Deployment", pod={"requests": {"cpu": "1"}}, replicas=replicas)["spec"]
    spec["template"]["spec"]["containers"][0]["image"] = image
    spec["strategy"] = {"canary": canary}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": "web"}, "spec": spec}


def dumped(manifest, step=0, **pods):
    """`pods` are by image, which is also the revision's hash. The first is stable, and the last is current."""
    status = {"stableRS": next(iter(pods)), "currentPodHash": list(pods)[-1], "currentStepIndex": step}
    yield with_metadata(manifest, uid="stored") | {"status": status}
    for image, count in pods.items():
        spec = rollout(image)["spec"]
        labels = spec["template"]["metadata"]["labels"] = {"app": "web", HASH: image}
        del spec["strategy"]
        yield document("ReplicaSet", f"web-{image}", {"uid": image, **owned_by("Rollout", "web")}, spec=spec)
        for number in range(count):
            metadata = {"uid": "pod", "labels": labels, **owned_by("ReplicaSet", f"web-{image}")}
            yield document("Pod", f"web-{image}-{number}", metadata, spec=spec["template"]["spec"] | {"nodeName": "n"})


def plan(room, *objects):
    return moorage.plan(moorage.load(objects=[node("n", str(room)), *objects]))


def stalls(result):
    [only] = result.rollouts
    return only.stalled


# Of four pods, 10% is one beside four.
STEPS = {"steps": [{"setWeight": 10}, {"setWeight": 50}, PAUSE], "maxSurge": 1, "maxUnavailable": 1}


def test_a_return_to_the_stable_revision_skips_the_steps():
    dump = list(dumped(rollout("b", **STEPS), step=2, a=2, b=2))
    back = plan(4, *dump, rollout("a", **STEPS))

    assert (stalls(back), back.warnings, len(back.removed)) == (False, [], 2)
    assert stalls(plan(4, *dump, rollout("c", **STEPS)))


def test_one_that_is_resumed_goes_on_from_its_step_unless_the_steps_change():
    dump = list(dumped(with_spec(rollout("b", **STEPS), paused=True), step=2, a=2, b=2))
    other_steps = STEPS | {"steps": STEPS["steps"][:2]}
    resumed, restarted = (
        plan(4, *dump, with_spec(rollout("b", **each), paused=False)) for each in (STEPS, other_steps)
    )

    assert resumed.removed == ["default/web-a-0", "default/web-a-1"]
    assert restarted.removed == ["default/web-b-0", *resumed.removed]


@pytest.mark.parametrize(("pause", "warnings"), [(PAUSE, 1), ({"pause": {"duration": "1h"}}, 0)])
def test_a_pause_without_an_end_is_told_and_passed(pause, warnings):
    steps = [{"setWeight": 50}, pause]
    result = plan(5, *dumped(rollout("a"), a=4), rollout("b", steps=steps))

    assert result.rollouts[0].updated == 4
    assert ["steps[1] until it is promoted" in each for each in result.warnings] == [True] * warnings


@pytest.mark.parametrize("step", [{"setWeight": 101}, {"setWeight": -1}, {"setCanaryScale": {"replicas": 1}}])
def test_a_wrong_step_is_an_error(step):
    with pytest.raises(InputError, match=rf"Rollout.*web.*steps\[0\].{next(iter(step))}"):
        plan(8, *dumped(rollout("a"), a=4), rollout("b", steps=[step]))


@pytest.mark.parametrize("seed", seeds(40))
def test_any_weights_end_with_every_pod_new_in_the_room_that_the_strategy_allows(seed):
    draw = random.Random(seed)
    before, replicas, surge = draw.randint(1, 7), draw.randint(0, 7), draw.randint(0, 2)
    canary = {"steps": [{"setWeight": draw.randint(0, 100)} for _ in range(draw.randint(0, 4))]}
    if draw.random() < 0.6:
        canary |= {"maxSurge": surge, "maxUnavailable": draw.randint(surge == 0, 2)}
    else:
        canary |= {"trafficRouting": {"nginx": {}}, "dynamicStableScale": draw.random() < 0.5}
        surge = replicas
    result = plan(max(before, replicas + surge), *dumped(rollout("a"), a=before), rollout("b", replicas, **canary))

    assert (stalls(result), result.summary.pending) == (False, 0)
    assert (len(result.removed), result.summary.placed, result.rollouts[0].updated) == (before, replicas, replicas)
