"""`--delete`: what goes with an object, and what is lost."""

import json

import pytest

from moorage import InputError
from tests.cli.command import deployment, listed, moorage, node, pod
from tests.support.checks import custom, found, owned, planned, replica, stored


def named(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def claim(name):
    return stored(named("PersistentVolumeClaim", name, spec={"volumeName": "pv"}, status={"phase": "Bound"}))


def volume(policy):
    return stored(named("PersistentVolume", "pv", spec={"persistentVolumeReclaimPolicy": policy}))


def database(when_deleted):
    spec = deployment("db", 0)["spec"] | {
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
    }
    return named("StatefulSet", "db", "apps/v1", spec=spec)


WEB, A, B = deployment("web", 2), replica("a", "n1"), replica("b", "n1")
REVISION = owned(named("ReplicaSet", "web-abc", "apps/v1", spec=WEB["spec"]), "apps/v1", "Deployment", "web")
BARE, DATA = stored(pod("bare", nodeName="n1")), claim("data-db-0")
LOST = "data-lost=default/PersistentVolumeClaim/data-db-0"
SHARED = stored(BARE, ownerReferences=[{"apiVersion": "v1", "kind": "ConfigMap", "name": each} for each in "xy"])
CASES = {
    "a Deployment takes its pods": ([stored(WEB), REVISION, A, B, BARE], [WEB], "a b", 0, []),
    "also if the dump has only them": ([A, B, replica("c", "n1", app="web-canary")], [WEB], "a b", 0, []),
    "their room is free": ([A, B, pod("new", cpu="4")], [WEB], "a b", 1, []),
    "a pod is made again by its controller": ([stored(WEB), A, B], [pod("a")], "a", 1, []),
    "also by one that the dump lacks": ([A, B], [pod("a")], "a", 1, []),
    "a bare pod that is named is meant to go": ([BARE], [pod("bare")], "bare", 0, []),
    "a dependent stays while it has an owner": ([SHARED], [named("ConfigMap", "x")], "", 0, []),
    "and goes with the last": ([SHARED], [named("ConfigMap", each) for each in "xy"], "bare", 0, []),
    "a namespace takes everything": (
        [A, BARE, DATA],
        [named("Namespace", "default")],
        "a bare",
        0,
        ["pod-lost=default/Pod/bare", LOST],
    ),
    "also what a manifest gives": ([WEB], [named("Namespace", "default")], "", 0, ["refused=default/Deployment/web"]),
    "a node's pods go elsewhere": (
        [A, BARE, stored(node("n2"))],
        [node("n1")],
        "a bare",
        1,
        ["pod-lost=default/Pod/bare"],
    ),
    "a claim takes its data": ([DATA, volume("Delete")], [DATA], "", 0, [LOST]),
    "unless its volume is retained": ([DATA, volume("Retain")], [DATA], "", 0, []),
    "which is not known if the dump lacks it": ([], [DATA], "", 0, [LOST]),
    "a StatefulSet leaves its claims": ([stored(database("Retain")), DATA], [database("Retain")], "", 0, []),
    "unless it says otherwise": ([stored(database("Delete")), DATA], [database("Delete")], "", 0, [LOST]),
    "an operator's object takes what it owns, and perhaps more": (
        [owned(DATA, "example.com/v1", "Cluster", "orders")],
        [custom("Cluster", "orders")],
        "",
        0,
        ["unplanned=default/Cluster/orders", LOST],
    ),
    "a file without objects is a doubt": ([A], None, "", 0, ["empty=gone.json"]),
}


@pytest.mark.parametrize(("dump", "deleted", "removed", "placed", "findings"), CASES.values(), ids=list(CASES))
def test_deleting(tmp_path, monkeypatch, dump, deleted, removed, placed, findings):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gone.json").write_text(listed(*deleted) if deleted else "")

    result = planned([stored(node("n1")), *dump], delete=["gone.json"])

    assert result.removed == [f"default/{name}" for name in removed.split()]
    assert (result.summary.placed, result.summary.pending, found(result)) == (placed, 0, findings)


def test_a_claim_in_use_stays_for_its_pod_and_for_no_new_one(tmp_path):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    (tmp_path / "gone.json").write_text(listed(DATA))
    dump = [node("n1"), DATA, replica("a", "n1", volumes=volumes), pod("new", volumes=volumes)]

    result = planned(dump, delete=[tmp_path / "gone.json"])

    assert (result.removed, found(result)) == ([], ["pending=default/Pod/new", LOST])
    assert "is being deleted" in result.pods[0].message


@pytest.mark.parametrize(("when_scaled", "findings"), [("Delete", [LOST]), ("Retain", [])])
def test_scaling_down_takes_the_claims_that_are_not_retained(when_scaled, findings):
    smaller = database("Retain")
    smaller["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] = when_scaled
    larger = stored(smaller | {"spec": smaller["spec"] | {"replicas": 1}})
    running = owned(replica("db-0", "n1", "db"), "apps/v1", "StatefulSet", "db")

    result = planned([node("n1"), larger, running, DATA, smaller])

    assert (result.removed, found(result)) == (["default/db-0"], findings)


def test_what_is_applied_cannot_be_deleted_too(tmp_path):
    (tmp_path / "gone.json").write_text(listed(WEB))

    with pytest.raises(InputError, match="Deployment default/web: it is both applied"):
        planned([stored(WEB), WEB], delete=[tmp_path / "gone.json"])


def test_of_the_previous_manifests_only_what_is_no_longer_given_goes(tmp_path):
    settings, bare = custom("Cluster", "orders"), pod("bare")
    (tmp_path / "before.json").write_text(listed(WEB, deployment("api", 1), bare, settings))
    dump = [stored(node("n1")), stored(WEB), A, B, replica("c", "n1", app="api"), BARE, stored(settings)]

    result = planned([*dump, WEB, bare, settings], previous=[tmp_path / "before.json"])

    assert (result.removed, found(result)) == (["default/c"], [])


def test_from_the_command_line(tmp_path):
    (tmp_path / "dump.json").write_text(listed(node("n1"), A, stored(pod("stuck", cpu="64"))))
    arguments = "plan", "--check", "-f", tmp_path / "dump.json", "--delete", "-", "-o", "json"

    done = moorage(*arguments, stdin=listed(WEB, deployment("wbe", 1)))

    assert (done.returncode, json.loads(done.stdout)["removed"]) == (0, ["default/a"])
    assert done.stderr == "warning: Deployment default/wbe is to be deleted, and is not in the input\n"
