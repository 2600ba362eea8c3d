"""Quotas on the number of objects, and namespaces that do not exist."""

import json

import pytest

import moorage
from tests.planning.test_capacity import ask, command  # noqa: F401
from tests.simulation.test_rollouts import dumped, edited, nodes, plan, web
from tests.support.builders import deployment, document, namespace, pod_spec, service, with_metadata, with_spec


def quota(name, hard, used=None, **spec):
    status = {} if used is None else {"status": {"used": {name: str(used)}}}
    return stored(document("v1", "ResourceQuota", "q", "default", spec={"hard": {name: str(hard)}, **spec}, **status))


def stored(obj):
    return with_metadata(obj, uid=obj["metadata"]["name"])


def found(result):
    return [(each.code, each.object) for each in result.findings]


def test_a_refused_workload_makes_no_pods_and_has_no_room(ask):  # noqa: F811
    objects = (
        *nodes(1),
        quota("count/deployments.apps", 2),
        stored(deployment("a", 0)),
        deployment("b"),
        deployment("c"),
    )
    result = plan(*objects)

    assert [each.workload for each in result.pods] == ["Deployment/b"]
    assert found(result) == [("refused", "default/Deployment/c")]
    assert result.findings[0].message.startswith('deployments.apps "c" is forbidden: exceeded quota: q, requested')
    assert ask("deploy/c", objects)["more"] == 0


def test_a_quota_with_a_scope_counts_no_objects():
    assert not plan(*nodes(1), quota("count/deployments.apps", 0, scopes=["Terminating"]), deployment("a")).findings


def test_a_new_deployment_needs_a_replica_set():
    result = plan(*nodes(1), quota("count/replicasets.apps", 0), deployment("a"))

    assert (result.pods, found(result)) == ([], [("refused", "default/Deployment/a")])


@pytest.mark.parametrize(("hard", "expected"), [(1, [("stalled", "default/Deployment/web")]), (2, [])])
def test_a_roll_out_needs_another_replica_set(hard, expected):
    manifest = web(replicas=2)
    result = plan(*nodes(2), quota("count/replicasets.apps", hard), *dumped(manifest, [0, 1]), edited(manifest))

    assert found(result) == expected
    assert len(result.removed) == (0 if expected else 2)


def test_a_cron_job_needs_a_job():
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod_spec(restartPolicy="Never")}}}}
    result = plan(*nodes(1), quota("count/jobs.batch", 3, 3), document("batch/v1", "CronJob", "c", spec=spec))

    assert (result.pods, found(result)) == ([], [("refused", "default/Job/c-next")])


def test_a_service_pays_for_becoming_a_load_balancer():
    inner = service("a", {})
    result = plan(*nodes(1), quota("services.loadbalancers", 0), stored(inner), with_spec(inner, type="LoadBalancer"))

    assert found(result) == [("refused", "default/Service/a")]


@pytest.mark.parametrize(
    ("listed", "given", "expected"),
    [("a", "a", []), ("a", "ab", ["refused"]), ("", "a", ["unread"]), ("", "ab", ["unread", "refused"])],
)
@pytest.mark.parametrize("written", [None, "default"])
def test_a_config_map_may_be_one_that_the_quota_has_counted(listed, given, expected, written):
    dump = [stored(document("v1", "ConfigMap", name, "default")) for name in listed]
    manifests = [document("v1", "ConfigMap", name, written) for name in given]

    assert [code for code, _ in found(plan(*nodes(1), quota("configmaps", 1, 1), *dump, *manifests))] == expected


@pytest.mark.parametrize(
    ("listed", "given", "is_refused"),
    [
        ("default kube-system", "", True),
        ("default kube-system", "shop", False),
        ("default kube-system shop", "", False),
        ("default", "", False),
    ],
)
def test_a_namespace_is_missing_only_from_a_full_list(listed, given, is_refused):
    spaces = [*(stored(namespace(each)) for each in listed.split()), *map(namespace, given.split())]
    result = plan(*nodes(1), *spaces, deployment("a", namespace="shop"), deployment("b", namespace="shop"))

    assert found(result) == [("refused", "Namespace/shop")] * is_refused
    assert result.summary.placed == 2


@pytest.mark.parametrize("name", ["count/deployments.apps", "pods"])
def test_what_is_deleted_leaves_its_quota(name, tmp_path):
    old = web(replicas=1)
    (path := tmp_path / "old.json").write_text(json.dumps(old))
    source = moorage.load(objects=[*nodes(1), quota(name, 1, 1), *dumped(old, [0]), deployment("next")])

    assert len(moorage.plan(source).findings) == 1
    assert found(moorage.plan(source, delete=[path])) == []
