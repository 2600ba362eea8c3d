import json
import re

import pytest

import moorage as library
from tests.cli.command import SHOP, answer, deployment, listed, moorage, node, pod

SECRET = "hunter2"


def obj(api_version, kind, name, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def with_secrets(holder):
    """Puts the secret wherever a pod or a template can hold one."""
    holder["metadata"]["annotations"] = {"vault.example.com/token": SECRET}
    holder["spec"]["containers"][0] |= {
        "env": [{"name": "PASSWORD", "value": SECRET}],
        "envFrom": [{"secretRef": {"name": SECRET}}],
        "command": [SECRET],
        "args": [SECRET],
        "livenessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
        "lifecycle": {"preStop": {"exec": {"command": [SECRET]}}},
    }
    holder["spec"]["imagePullSecrets"] = [{"name": SECRET}]
    holder["spec"]["volumes"] = [
        {"name": "a", "secret": {"secretName": SECRET}},
        {"name": "b", "csi": {"driver": "d", "volumeAttributes": {"key": SECRET}}},
        {
            "name": "c",
            "iscsi": {"targetPortal": SECRET, "iqn": "iqn.2001-04.com.example:x", "lun": 1, "readOnly": True},
        },
    ]
    return holder


def web(replicas=2):
    workload = deployment("web", replicas)
    with_secrets(workload["spec"]["template"])
    return workload


def one_of_each():
    template = with_secrets({"metadata": {}, "spec": pod("any", restartPolicy="OnFailure")["spec"]})
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    csi = {"driver": "d", "volumeHandle": "h", "volumeAttributes": {"password": SECRET}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    crashed = {"name": "main", "lastState": {"terminated": {"exitCode": 1, "message": SECRET}}}
    storage, selector = "storage.k8s.io/v1", {"matchLabels": {"app": "web"}}
    return [
        node("n1"),
        node("n2") | {"metadata": {"name": "n2", "labels": {"a": "y", "b": "12e34", "c": "089", "d": "0o7"}}},
        with_secrets(pod("bound", nodeName="n1", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
        | {"status": {"phase": "Running", "containerStatuses": [crashed]}},
        with_secrets(pod("waiting", cpu="1500m")),
        pod("huge", cpu="64"),
        web(),
        obj("batch/v1", "Job", "batch", spec={"template": template}),
        obj("v1", "Secret", "password", stringData={"password": SECRET}),
        obj("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}),
        obj("v1", "PersistentVolume", "csi", spec=volume | {"csi": csi, "mountOptions": [f"password={SECRET}"]}),
        obj(
            "v1", "PersistentVolume", "flex", spec=volume | {"flexVolume": {"driver": "a/b", "options": {"k": SECRET}}}
        ),
        obj("v1", "PersistentVolumeClaim", "data", spec=claim),
        obj("v1", "LimitRange", "limits", spec={"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}),
        obj("policy/v1", "PodDisruptionBudget", "web", spec={"selector": selector, "minAvailable": "50%"}),
        obj("node.k8s.io/v1", "RuntimeClass", "gvisor", handler="runsc"),
        obj(storage, "StorageClass", "fast", provisioner="d", parameters={"password": SECRET}),
        obj(storage, "CSINode", "n1", spec={"drivers": [{"name": "d", "nodeID": "1", "allocatable": {"count": 3}}]}),
        obj(storage, "CSIStorageCapacity", "fast", storageClassName="fast", capacity="1Gi", nodeTopology={}),
    ]


def unhashed(result):
    """The made-up name of a pod that does not exist yet has a hash of its template, annotations included."""
    return json.loads(re.sub(r"web-[0-9a-f]{8}-", "web-", json.dumps(result)))


def snapshot(*flags, **options):
    done = moorage("snapshot", *flags, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_snapshot_of_files_holds_no_secret_and_plans_the_same(form):
    given = listed(*one_of_each())

    saved = snapshot("-f", "-", "-o", form, stdin=given)

    assert SECRET not in saved
    from_snapshot, from_files = (unhashed(answer("plan", "-f", "-", stdin=text)["pods"]) for text in (saved, given))
    assert from_snapshot == from_files


def test_the_example_is_explained_the_same_from_its_snapshot():
    assert answer("explain", "-f", "-", stdin=snapshot("-f", SHOP)) == answer("explain", "-f", SHOP)


def test_further_annotations_are_kept_on_request_but_never_the_last_applied():
    annotations = {"example.com/tier": "gold", "kubectl.kubernetes.io/last-applied-configuration": SECRET}
    given = listed(node("n1") | {"metadata": {"name": "n1", "annotations": annotations}})

    [saved] = json.loads(snapshot("-f", "-", "--keep-annotation", "*", stdin=given))["items"]

    assert saved["metadata"]["annotations"] == {"example.com/tier": "gold"}


@pytest.mark.cluster
def test_a_snapshot_of_a_cluster_holds_no_secret_and_answers_the_same(cluster, reader):
    for each in one_of_each():
        cluster.create(each)
    cluster.plane.kubectl("apply", "-f", "-", stdin=listed(web()))
    reader()

    saved = snapshot()

    assert [word for word in (SECRET, "managedFields", "last-applied") if word in saved] == []
    for command in "plan", "explain":
        live = answer(command)
        assert live["pods"]
        assert unhashed(answer(command, "-f", "-", stdin=saved)) == unhashed(live)


@pytest.mark.cluster
def test_a_snapshot_can_be_created_on_an_api_server(cluster, reader):
    mine = {(each["kind"], cluster.create(each)["metadata"]["name"]) for each in one_of_each()}
    reader()
    items = [each for each in json.loads(snapshot())["items"] if (each["kind"], each["metadata"]["name"]) in mine]
    saved = snapshot("-f", "-", "-o", "yaml", stdin=listed(*items))
    cluster.wipe()

    created = cluster.plane.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=saved)

    assert len(created.splitlines()) == len(mine) - 1  # All but the Secret.


@pytest.mark.cluster
def test_manifests_behave_over_a_snapshot_as_over_the_cluster(own_cluster, tmp_path):
    plane = own_cluster.plane
    own_cluster.create(node("n1"))
    plane.start_controller_manager(["deployment", "replicaset"])
    plane.kubectl("apply", "-f", "-", stdin=listed(web()))
    own_cluster.wait_until(lambda: len(own_cluster.list("Pod")) == 2, "the Deployment's pods")
    saved = tmp_path / "snapshot.json"
    saved.write_text(snapshot("--kubeconfig", plane.kubeconfig))

    for replicas in 2, 5:
        live = library.plan(library.load(kubeconfig=plane.kubeconfig, objects=[web(replicas)]))

        assert (len(live.pods), live.warnings) == (replicas, [])
        assert library.plan(library.load(saved, objects=[web(replicas)])) == live
