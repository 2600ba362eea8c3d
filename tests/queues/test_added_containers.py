"""Kueue charges a workload's templates, and never sees the init containers that its operator adds."""

import pytest

import moorage
from tests.properties import queue_objects as q
from tests.support import builders as b

GPU, MARK = "nvidia.com/gpu", {q.QUEUE_NAME: "team"}


def cluster(quotas):
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    groups = [{"coveredResources": list(quotas), "flavors": [{"name": "any", "resources": resources}]}]
    queue = b.document(q.KUEUE, "ClusterQueue", "team", spec={"namespaceSelector": {}, "resourceGroups": groups})
    return [b.node("n0", "16", resources={GPU: "8"}), q.flavor("any", {}), q.local_queue("team", "team"), queue]


def template(limits, **more):
    return {"spec": {"containers": [{"name": "pytorch", "image": "train", "resources": {"limits": limits}}], **more}}


def pytorch_job(pods):
    roles = {role: {"replicas": 1, "template": pods} for role in ("Master", "Worker")}
    return b.document("kubeflow.org/v1", "PyTorchJob", "w", "default", MARK, spec={"pytorchReplicaSpecs": roles})


def ray_cluster(pods):
    workers = {"groupName": "g", "replicas": 1, "minReplicas": 1, "maxReplicas": 1, "template": pods}
    spec = {"headGroupSpec": {"template": pods}, "workerGroupSpecs": [workers]}
    return b.document("ray.io/v1", "RayCluster", "w", "default", MARK, spec=spec)


@pytest.mark.parametrize("make", [pytorch_job, ray_cluster])
@pytest.mark.parametrize(("limits", "quotas"), [({GPU: 4}, {GPU: 8}), ({"cpu": "10m"}, {"cpu": "20m", "memory": 0})])
def test_work_whose_templates_fill_the_quota_starts(make, limits, quotas):
    plan = moorage.plan(moorage.load(objects=[*cluster(quotas), make(template(limits))]))

    assert [pod.node for pod in plan.pods] == ["n0", "n0"]
    assert not any(account.over for queue in plan.queues for account in queue.accounts)


def test_a_template_s_own_init_container_needs_quota():
    own = {"name": "fetch", "image": "fetch", "resources": {"requests": {"cpu": "1"}}}

    plan = moorage.plan(
        moorage.load(objects=[*cluster({GPU: 8}), pytorch_job(template({GPU: 4}, initContainers=[own]))])
    )

    assert ["has no quota for cpu," in pod.message for pod in plan.pods] == [True, True]


def container(name, requests):
    return {"name": name, "image": name, "resources": {"limits": requests}}


def meshed():
    """A running pod from which a plan learns what the webhook injects."""
    model = b.running("web", "n0", "1", labels={"security.istio.io/tlsMode": "istio"})
    model["spec"]["containers"].append(container("istio-proxy", {"cpu": "100m", "memory": "128Mi"}))
    return [b.namespace("default", {"istio-injection": "enabled"}), model]


def job(pods):
    return b.document("batch/v1", "Job", "w", "default", MARK, spec={"template": pods})


def messages(*objects):
    return [pod.message or "" for pod in moorage.plan(moorage.load(objects=[*cluster({GPU: 4}), *objects])).pods]


def test_an_injected_sidecar_needs_quota_only_where_kueue_reads_the_pod():
    bare = b.document("v1", "Pod", "bare", "default", MARK, **template({GPU: 4}))

    assert messages(*meshed(), job(template({GPU: 4}))) == [""]
    assert "has no quota for cpu, memory" in messages(*meshed(), bare)[0]


def test_a_collector_needs_no_quota_only_in_ray():
    ray, own = ray_cluster(template({GPU: 2})), template({GPU: 2})
    ray["spec"]["historyServerOptions"] = {"collectorOptions": {"image": "collector"}}
    own["spec"]["containers"].append(container("collector", {"cpu": "1"}))

    assert messages(ray) == ["", ""]
    assert "has no quota for cpu," in messages(job(own))[0]


def test_devices_count_whatever_their_container_is_called():
    pods = template({GPU: 4})
    pods["spec"]["containers"].append(container("istio-proxy", {GPU: 1}))

    assert f"it needs 5 {GPU}" in messages(job(pods))[0]
