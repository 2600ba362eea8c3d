"""KubeRay's objects as dicts, its real operator, and the cluster that a plan leaves."""

import moorage
from moorage.api.pod import Pod
from moorage.config.settings import load_settings
from moorage.manifests.overlay import to_fields
from moorage.planning.plan import Question, answer
from tests.support.builders import document, pod_spec, with_metadata, with_spec
from tests.support.peers import Peer

VERSION = "ray.io/v1"
CLUSTER, GROUP = "ray.io/cluster", "ray.io/group"


def _kuberay(plane):
    listeners = ["--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false"]
    # It would call each head by its Service's name. This way it asks the API server, which knows of no endpoint.
    return [*listeners, "--use-kubernetes-proxy", "--reconcile-concurrency=4"]


KUBERAY = Peer("kuberay", "kuberay", _kuberay)


def group(name, replicas, cpu="1", *, pod=None, **fields):
    return {"groupName": name, "replicas": replicas, "template": {"spec": pod_spec(cpu, **pod or {})}, **fields}


def cluster_spec(*groups, head="1", pod=None, **fields):
    return {
        "headGroupSpec": {"template": {"spec": pod_spec(head, **pod or {})}},
        "workerGroupSpecs": list(groups),
        **fields,
    }


def ray_cluster(*groups, name="w", **fields):
    return document(VERSION, "RayCluster", name, "default", spec=cluster_spec(*groups, **fields))


def ray_job(cluster=None, name="w", **fields):
    spec = {"entrypoint": "true", **({"rayClusterSpec": cluster} if cluster else {}), **fields}
    return document(VERSION, "RayJob", name, "default", spec=spec)


def ray_service(cluster, name="w", **fields):
    return document(VERSION, "RayService", name, "default", spec={"rayClusterConfig": cluster, **fields})


def settled(*objects, **options):
    """The plan, and a dump of the cluster once it has been carried out."""
    source = moorage.load(objects=objects)
    plan, world = answer(Question(source, *load_settings(None, None, (), None), 0, **options))
    given = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    dump = [
        with_metadata(each, uid=each["metadata"].get("uid") or "-".join(key))
        for key, each in given.items()
        if key[0] != "Pod"
    ]
    for each in world.prepared.objects:
        if each.kind == "RayCluster" and (each.kind, each.metadata.name) not in given:
            dump.append(_stored(each))
    for key, pod in world.pods.items():
        if key in world.engine.pods:
            dump.append(_dumped(pod, world.node_of(key)))
    return plan, dump


def _stored(obj):
    return with_metadata(
        {"apiVersion": obj.api_version, "kind": obj.kind, **to_fields(obj)}, uid=f"{obj.kind}-{obj.metadata.name}"
    )


def _dumped(pod: Pod, node):
    fields = with_spec(_stored(pod), nodeName=node) | {"status": {"phase": "Running" if node else "Pending"}}
    if cluster := pod.metadata.labels.get(CLUSTER):
        owner = {"apiVersion": VERSION, "kind": "RayCluster", "name": cluster, "controller": True}
        return with_metadata(fields, ownerReferences=[owner])
    return fields
