"""What webhooks added to running pods is added to new ones."""

from copy import deepcopy

import pytest

import moorage
from moorage.api.requests import pod_requests
from moorage.planning.snapshot import snapshot
from moorage.planning.world import configured_world
from moorage.workloads.replicas import Replicas
from tests.support.builders import (
    GPU,
    claim,
    deployment,
    document,
    namespace,
    node,
    repelled_by,
    spread,
    taint,
    term,
    with_metadata,
    with_spec,
)
from tests.workloads.documents import container, owned_by

MESHED = namespace("default", {"istio-injection": "enabled"})
WEB = deployment("web", 1, "1")


def sidecar(name="agent", cpu="1"):
    return container({"cpu": cpu}, name=name)


def marked(workload, **metadata):
    made = deepcopy(workload)
    for field, values in metadata.items():
        made["spec"]["template"]["metadata"].setdefault(field, {}).update(values)
    return made


def dumped(workload=WEB, *sidecars, **added):
    """The Deployment, its ReplicaSet and its one pod, to which a webhook added these."""
    name = workload["metadata"]["name"]
    revision = marked(workload, labels={"pod-template-hash": "abc"})
    template = revision["spec"]["template"]
    spec = template["spec"] | {"containers": [*template["spec"]["containers"], *sidecars], "nodeName": "n"} | added
    pod = document("v1", "Pod", f"{name}-abc-1", "default", spec=spec, status={"phase": "Running"})
    return [
        with_metadata(workload, uid=name),
        with_metadata(
            revision | {"kind": "ReplicaSet"},
            name=f"{name}-abc",
            uid=f"{name}-abc",
            **owned_by("Deployment", name, name),
        ),
        with_metadata(
            pod, uid=f"{name}-1", **template["metadata"], **owned_by("ReplicaSet", f"{name}-abc", f"{name}-abc")
        ),
    ]


def outcome(*objects):
    """The cores that a new pod of the last object would ask for, and whether that is known to be all."""
    source = moorage.load(objects=[node("n", "64"), *objects])
    workload = moorage.load(objects=objects[-1:])._manifests.objects[0]
    admission = configured_world(source).prepared.admission
    pod = next(iter(Replicas(workload))).pods[0]
    return pod_requests(admission.admit(pod).spec).get("cpu", 0) / 1000, not admission.unknown_injection(pod)


PROXY = sidecar("istio-proxy")
OPTED_IN = marked(WEB, annotations={"linkerd.io/inject": "enabled"})
RESIZED = marked(WEB, annotations={"sidecar.istio.io/proxyCPU": "4"})
WITH_TWO = deployment("web", 1, containers=[*WEB["spec"]["template"]["spec"]["containers"], sidecar()])
NATIVE = [sidecar() | {"restartPolicy": "Always"}]
CASES = {
    "any container": ([*dumped(WEB, sidecar()), WEB], 2, True),
    "also to a new template": ([*dumped(WEB, sidecar()), deployment("web", 1, "3")], 4, True),
    "a native sidecar": ([*dumped(WEB, initContainers=NATIVE), WEB], 2, True),
    "without the ReplicaSet": ([*dumped(WEB, sidecar())[::2], WEB], 2, True),
    "from the pods alone": ([dumped(WEB, sidecar())[2], WEB], 2, True),
    "a mesh's, from the pods of another template": ([dumped(WEB, PROXY)[2], deployment("web", 1, "3")], 4, True),
    "not a container that the manifest drops": ([*dumped(WITH_TWO), WEB], 1, True),
    "not to another workload": ([*dumped(WEB, sidecar()), deployment("api", 1, "1")], 1, True),
    "a default request": ([*dumped(deployment("web"), containers=[sidecar("main", "2")]), deployment("web")], 2, True),
    "a neighbour shows a mesh's size": ([MESHED, *dumped(WEB, PROXY), deployment("api", 1, "1")], 2, True),
    "nobody shows it": ([MESHED, WEB], 1, False),
    "the pod asks for it": ([OPTED_IN], 1, False),
    "the manifest resizes it": ([MESHED, *dumped(WEB, PROXY), RESIZED], 1, False),
    "it was resized before": ([MESHED, *dumped(RESIZED, sidecar("istio-proxy", "4")), RESIZED], 5, True),
    "the pod opts out": (
        [MESHED, *dumped(WEB, PROXY), marked(WEB, labels={"sidecar.istio.io/inject": "false"})],
        1,
        True,
    ),
    "the pod no longer opts in": ([*dumped(OPTED_IN, sidecar("linkerd-proxy")), WEB], 1, True),
    "the namespace leaves the mesh": ([MESHED, *dumped(WEB, PROXY), namespace("default"), WEB], 1, True),
    "the host's network is spared": ([MESHED, deployment("web", 1, "1", hostNetwork=True)], 1, True),
}


@pytest.mark.parametrize(("objects", "cores", "is_known"), CASES.values(), ids=list(CASES))
def test_a_new_pod_gets(objects, cores, is_known):
    assert outcome(*objects) == (cores, is_known)


def test_a_snapshot_keeps_what_sizes_a_sidecar():
    whole = moorage.load(objects=[MESHED, *dumped(RESIZED, sidecar("istio-proxy", "4"))])

    assert outcome(*snapshot(whole._manifests)["items"], RESIZED) == (5, True)


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def test_sidecars_take_room_in_a_scale_up_and_in_a_roll_out():
    dump = [node("n", "5"), *dumped(WEB, sidecar())]

    assert [each.node for each in plan(*dump, with_spec(WEB, replicas=3)).pods] == ["n", None]
    assert [each.stalled for each in plan(*dump, deployment("web", 1, "3")).rollouts] == [True]


def test_a_pool_that_a_webhook_chose_holds_for_new_pods():
    nodes = [node("n", "2", labels={"pool": "a"}, taints=[taint("a")]), node("other", "64")]
    dump = dumped(WEB, nodeSelector={"pool": "a"}, tolerations=[{"key": "a", "operator": "Exists"}])

    assert [each.node for each in plan(*nodes, *dump, with_spec(WEB, replicas=3)).pods] == ["n", None]


def test_pods_without_devices_do_not_show_that_their_taint_would_be_tolerated():
    nodes = [node("n"), node("gpu", resources={GPU: "8"}, taints=[taint(GPU)])]

    result = plan(*nodes, *dumped(), deployment("web", 1, "1", resources={GPU: "1"}))

    assert [each.stalled for each in result.rollouts] == [True]


def next_spec(*objects):
    scaled = with_spec(WEB, replicas=2)
    world = configured_world(moorage.load(objects=[node("n", "64"), *objects, scaled]))
    return next(each.spec for each in world.pods.values() if each.is_new)


@pytest.mark.parametrize("is_default", [False, True])
def test_classes_and_the_scheduler_are_carried_over_but_not_a_former_default(is_default):
    priority = document("scheduling.k8s.io/v1", "PriorityClass", "high", value=7)
    runtime = document("node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": "1"}})
    classes = with_metadata(priority, uid="p") | {"globalDefault": is_default}, priority | {"globalDefault": False}

    spec = next_spec(*classes, runtime, *dumped(priorityClassName="high", runtimeClassName="vm", schedulerName="other"))

    assert (spec.priority, spec.overhead["cpu"], spec.scheduler_name) == (0 if is_default else 7, 1000, "other")


def test_rules_among_pods_are_carried_over_unless_cut_to_one_pod():
    objects = dumped(
        topologySpreadConstraints=[spread("web")],
        affinity=repelled_by(term("web"), term("web", labelSelector={"matchLabels": {"own": "1"}})),
    )
    objects[-1]["metadata"]["labels"] = objects[-1]["metadata"]["labels"] | {"own": "1"}

    spec = next_spec(*objects)

    assert len(spec.topology_spread_constraints) == 1
    assert [each.label_selector.match_labels for each in spec.affinity.pod_anti_affinity.required] == [{"app": "web"}]


def test_only_a_shared_claim_is_carried_over():
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in ("own", "shared")]

    spec = next_spec(claim("own"), claim("shared", mode="ReadWriteMany"), *dumped(volumes=volumes))

    assert [each.name for each in spec.volumes] == ["shared"]
