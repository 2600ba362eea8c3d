"""Queues as files give them: faults, whom they count, older versions, configurations and snapshots."""

import json

import pytest

import moorage
from tests.cli.command import listed
from tests.cli.command import moorage as command
from tests.properties import queue_objects as q
from tests.support import builders as b
from tests.support.questions import placements


def team(name="team", cpu=2, **spec):
    flavors = [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpu}]}]
    groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
    return b.document(q.KUEUE, "ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": groups, **spec})


def cohort(name, parent):
    return b.document(q.KUEUE, "Cohort", name, spec={"parentName": parent})


def volcano(name, parent):
    return b.document(q.VOLCANO, "Queue", name, spec={"parent": parent})


def stored(made):
    return b.with_metadata(made, uid=made["metadata"]["name"])


NODE, FLAVOR, ENTRANCE = b.node("n0", "16"), q.flavor("any", {}), q.local_queue("team", "team")
MARK = {q.QUEUE_NAME: "team"}
GROUP = team()["spec"]["resourceGroups"][0]
FAULTS = {
    "ClusterQueue team: spec.resourceGroups[0].flavors[0].name: there is no ResourceFlavor any": [team()],
    "Cohort a: spec.parentName: a cycle: a > b > a": [cohort("a", "b"), cohort("b", "a"), cohort("c", "a")],
    "Cohort a: spec.parentName: a cycle: a > a": [cohort("a", "a")],
    "Queue a: spec.parent: there is no Queue b": [volcano("a", "b")],
    "Cohort c64: spec.parentName: the tree is more than 64 deep": [cohort(f"c{n}", f"c{n - 1}") for n in range(2000)],
    "spec.resourceGroups[1].coveredResources: cpu is covered twice": [FLAVOR, team(resourceGroups=[GROUP, GROUP])],
    "flavors[0].resources: expected one for each of coveredResources (memory)": [
        FLAVOR,
        team(resourceGroups=[GROUP | {"coveredResources": ["memory"]}]),
    ],
    "resources[0].nominalQuota: '-1' is negative": [FLAVOR, team(cpu=-1)],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_a_manifest_is_refused_with_its_file_object_and_field(message, tmp_path):
    (path := tmp_path / "queues.json").write_text(listed(NODE, *FAULTS[message]))

    with pytest.raises(moorage.InputError) as refusal:
        moorage.plan(moorage.load(path))

    assert str(refusal.value).startswith(str(path))
    assert message in str(refusal.value)


def test_a_fault_that_a_cluster_has_stored_stops_only_its_own_work():
    queues = [stored(each) for each in (FLAVOR, ENTRANCE, team(cohortName="a"), cohort("a", "a"))]

    plan = moorage.plan(moorage.load(objects=[NODE, *queues, b.pod("in", "1", labels=MARK), b.pod("out", "1")]))

    assert {pod.name: pod.node for pod in plan.pods} == {"in": None, "out": "n0"}
    assert any("Cohort a: spec.parentName: a cycle" in each for each in plan.warnings)


def job(name, size, labels=MARK):
    return b.with_spec(q.job(name, size, labels), template={"spec": b.pod_spec("1", restartPolicy="Never")})


STARTED = {
    "a Job starts whole": (job("j", 2), 2),
    "or not at all": (job("j", 3), 0),
    "a Deployment's pods start one by one": (b.with_metadata(b.deployment("d", 3, "1"), labels=MARK), 2),
    "a Job outside the queue is not held to it": (job("j", 3, {}), 3),
}


@pytest.mark.parametrize("case", STARTED)
def test_a_mark_on_the_owner_puts_its_pods_in_the_queue(case):
    workload, started = STARTED[case]

    assert sum(map(bool, placements([NODE, FLAVOR, ENTRANCE, team(), workload]).values())) == started


@pytest.mark.parametrize(("made", "is_counted"), [("2025-01-01T00:00:00Z", False), ("2025-03-01T00:00:00Z", True)])
def test_the_default_local_queue_takes_only_what_was_made_after_it(made, is_counted):
    entrance = b.with_metadata(q.local_queue("default", "team"), creationTimestamp="2025-02-01T00:00:00Z")
    running = b.with_metadata(stored(b.running("old", "n0", "2")), creationTimestamp=made)

    nodes = placements([NODE, FLAVOR, entrance, team(), running, b.pod("new", "1")])

    assert nodes == {"new": None if is_counted else "n0"}


def test_a_snapshot_keeps_the_queues_in_todays_words_and_the_configuration_in_its_config_map():
    older = team(cohort="all", flavorFungibility={"whenCanBorrow": "Borrow"}) | {"apiVersion": "kueue.x-k8s.io/v1beta1"}
    text = "apiVersion: config.kueue.x-k8s.io/v1beta1\nkind: Configuration\nfairSharing: {enable: true}\nsecret: x\n"
    config_map = b.document("v1", "ConfigMap", "any-name", "kueue", data={"config.yaml": text, "run.sh": "{{ ["})
    objects = map(stored, [NODE, FLAVOR, older, config_map])

    first = command("snapshot", "-f", "-", stdin=listed(*objects)).stdout

    items = {each["kind"]: each for each in json.loads(first)["items"]}
    spec, (kept,) = items["ClusterQueue"]["spec"], items["ConfigMap"]["data"].values()
    assert (spec["cohortName"], spec["flavorFungibility"]) == ("all", {"whenCanBorrow": "MayStopSearch"})
    assert json.loads(kept) == {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "fairSharing": {"enable": True},
    }
    assert json.loads(command("snapshot", "-f", "-", stdin=first).stdout) == json.loads(first)
