"""What a manifest can and cannot do to an object that the cluster has."""

from copy import deepcopy

import pytest

from tests.cli.command import deployment, node, pod
from tests.support.checks import custom, found, owned, planned, stored

N1 = stored(node("n1"))
WEB = deployment("web", 1)
DONE = {"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}


def changed(obj, **spec):
    return obj | {"spec": obj["spec"] | spec}


def claim(size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}


def database(replicas=0, cpu="1", **spec):
    return changed(deployment("db", replicas, cpu) | {"kind": "StatefulSet"}, **spec)


def job(cpu="1", annotations=None):
    spec = {"template": {"spec": pod("a", cpu, restartPolicy="Never")["spec"]}}
    metadata = {"name": "migrate", "annotations": annotations or {}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def findings(*objects):
    return found(planned(deepcopy([N1, *objects])))


OTHER = deployment("other", 1)["spec"]
FIXED = {
    "a selector": (WEB, changed(WEB, selector=OTHER["selector"], template=OTHER["template"])),
    "a claim template": (database(volumeClaimTemplates=[claim()]), database(volumeClaimTemplates=[claim("2Gi")])),
    "a set's order": (database(), database(podManagementPolicy="Parallel")),
    "a Job's containers": (job(), job("2")),
    "a claim's class": (claim(storageClassName="a"), claim(storageClassName="b")),
}


@pytest.mark.parametrize(("before", "after"), FIXED.values(), ids=list(FIXED))
def test_a_fixed_field_cannot_change_once_it_is_stored(before, after):
    assert findings(stored(before), after) == [f"refused=default/{after['kind']}/{after['metadata']['name']}"]
    assert findings(stored(before), before) == []
    assert findings(before, after) == []


@pytest.mark.parametrize("hook", [{"helm.sh/hook": "pre-install, pre-upgrade"}, {"argocd.argoproj.io/hook": "PreSync"}])
def test_a_release_hook_runs_again(hook):
    succeeded = pod("migrate-a", nodeName="n1") | {"status": {"phase": "Succeeded"}}
    last_run = stored(job("1", hook)) | DONE, owned(succeeded, "batch/v1", "Job", "migrate")

    assert findings(*last_run, job("2", hook)) == []
    assert findings(*last_run, job("64", hook)) == ["pending=default/Job/migrate"]


def test_a_terminating_stateful_pod_is_made_again_in_its_room_and_quota():
    leaving = pod("db-0", "3", nodeName="n1") | {"status": {"phase": "Running"}}
    leaving = owned(leaving, "apps/v1", "StatefulSet", "db", deletionTimestamp="2025-01-01T00:00:00Z")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "1"}}}
    dump = stored(database(1, "3")), leaving

    assert [(each.name, each.node) for each in planned([N1, stored(quota), *dump]).pods] == [("db-0", "n1")]
    assert findings(*dump, database(1, "64")) == ["pending=default/StatefulSet/db"]


def test_a_chart_that_the_cluster_would_render_is_a_doubt():
    assert findings(custom("HelmRelease", "shop", chartRef={"name": "shop"})) == ["unplanned=default/HelmRelease/shop"]
