"""What `moorage run` writes into PodGroups, and what it leaves alone."""

import pytest

from moorage.api.gangs import coscheduling, lws, volcano
from moorage.api.topology import RACK
from moorage.sandbox.controlplane import ControlPlane
from tests.support import builders, crds
from tests.support.builders import document, with_metadata
from tests.support.cluster import Cluster, wait_until
from tests.support.live import ALONE, NAME, SHORT_LEASE, Installation, condition, create, pod, wait_bound, wait_event
from tests.support.volcano_statuses import NODE, SITUATIONS, gang_in, one_cycle

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
VOLCANO = "scheduling.volcano.sh/v1beta1/PodGroup"
COSCHEDULING = "scheduling.x-k8s.io/v1alpha1/PodGroup"
LWS = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"
WRITES = "POST|PATCH|PUT|DELETE"


@pytest.fixture(scope="module")
def control_plane():
    """Its own, because CRDs outlast a test."""
    with ControlPlane() as plane:
        crds.install_crds(Cluster(plane))
        yield plane


@pytest.fixture(autouse=True)
def _no_pod_groups_of_moorages_making(cluster):
    for each in cluster.list(VOLCANO):
        cluster.delete(VOLCANO, each["metadata"]["name"])


def racks(cluster, *names):
    """One node of 4 CPUs in each."""
    create(cluster, *(builders.node(f"node-{name}", labels={RACK: name}) for name in names))


def pod_group(name, minimum=2, *, owner=None, kind=VOLCANO, **spec):
    made = document(kind.rpartition("/")[0], "PodGroup", name, "default", spec={"minMember": minimum, **spec})
    if owner is None:
        return made
    meta = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]}
    return with_metadata(made, ownerReferences=[reference])


def members(group, count=2, cpu="3", **spec):
    annotations = {volcano.GROUP_NAME: group}
    return [with_metadata(pod(f"{group}-{each}", cpu, **spec), annotations=annotations) for each in range(count)]


def volcano_job(name, **spec):
    return document("batch.volcano.sh/v1alpha1", "Job", name, "default", spec=spec)


def leader_worker_set(annotations):
    templates = {"size": 2, "workerTemplate": {"spec": builders.pod_spec("1", schedulerName=NAME)}}
    made = document(*LWS.rsplit("/", 1), "serve", "default", spec={"leaderWorkerTemplate": templates})
    return with_metadata(made, annotations=annotations)


def lws_pod(group, worker, names=None, **spec):
    labels = {lws.NAME: "serve", lws.GROUP_INDEX: str(group), lws.WORKER_INDEX: str(worker)}
    made = pod(f"serve-{group}" + (f"-{worker}" if worker else ""), labels=labels, **spec)
    return with_metadata(made, annotations={lws.SIZE: "2"} | ({volcano.GROUP_NAME: names} if names else {}))


def wait_group(cluster, name, holds, kind=VOLCANO):
    def found():
        group = cluster.get(kind, name)
        return group and holds({"status": {}} | group) and group

    return wait_until(found, f"PodGroup {name} to change", timeout=30)


def wait_status(cluster, name, kind=VOLCANO, **fields):
    return wait_group(cluster, name, lambda group: fields.items() <= group["status"].items(), kind)


def set_phase(cluster, phase, *names):
    for name in names:
        cluster.patch("Pod", name, {"status": {"phase": phase}}, subresource="status")


def let_it_catch_up(cluster, name="marker"):
    """A PodGroup that is made now is written after anything that earlier changes would have caused."""
    create(cluster, pod_group(name, 1), *members(name, 1, "1000"))
    wait_group(cluster, name, lambda group: condition(group, "Unschedulable"))


def test_only_a_pod_group_whose_owner_or_pods_name_us_is_written(cluster, moorage):
    owners = {
        "by-job": volcano_job("ours", schedulerName=NAME),
        "by-template": builders.deployment("ours", schedulerName=NAME),
        "by-pod": pod("owner"),
        "volcano-is-the-default": volcano_job("plain"),
        "other-template": builders.deployment("theirs"),
    }
    for name, owner in owners.items():
        cluster.create(pod_group(name, owner=cluster.create(owner)))
    replaced = with_metadata(cluster.create(volcano_job("new", schedulerName=NAME)), uid="gone")
    create(cluster, pod_group("replaced-owner", owner=replaced), pod_group("nobodys"))
    create(cluster, pod_group("other-pods"), *members("other-pods", schedulerName="other"))

    moorage.start(ALONE)

    for name in ("by-job", "by-template", "by-pod"):
        wait_status(cluster, name, phase="Inqueue")
    let_it_catch_up(cluster)
    written = {each["metadata"]["name"] for each in cluster.list(VOLCANO) if "status" in each}
    assert written == {"by-job", "by-template", "by-pod", "marker"}


def test_a_job_that_names_no_scheduler_is_volcanos(cluster):
    with Installation(cluster, scheduler_name="volcano") as moorage:
        moorage.start(ALONE, "--scheduler-name", "volcano")

        cluster.create(pod_group("train", owner=cluster.create(volcano_job("train"))))

        wait_status(cluster, "train", phase="Inqueue")


def test_an_operators_own_kind_is_read_once_that_is_allowed(cluster, moorage):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Study", "plural": "studies"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    crd = document("apiextensions.k8s.io/v1", "CustomResourceDefinition", "studies.example.com", spec=spec)
    cluster.call("POST", cluster.path("CustomResourceDefinition"), crd)
    cluster.plane.kubectl("wait", "--for=condition=Established", "crd/studies.example.com")
    study = document("example.com/v1", "Study", "a", spec={"roles": [{"template": {"spec": {"schedulerName": NAME}}}]})
    cluster.create(pod_group("study", owner=cluster.create(study)))

    moorage.start(ALONE).wait_for_log("cannot get resource .*studies")
    rules = cluster.get("ClusterRole", NAME)["rules"]
    rules.append({"apiGroups": ["example.com"], "resources": ["studies"], "verbs": ["get"]})
    cluster.patch("ClusterRole", NAME, {"rules": rules})

    wait_status(cluster, "study", phase="Inqueue")


def test_the_status_follows_a_gang_from_waiting_to_completed(cluster, moorage):
    racks(cluster, "a")
    moorage.start(ALONE)
    create(cluster, pod_group("train", queue="research"), *members("train"))

    waiting = wait_group(
        cluster, "train", lambda g: condition(g, "Unschedulable").get("reason") == "NotEnoughResources"
    )
    assert waiting["status"]["phase"] == "Inqueue"
    assert "gang default/train needs" in condition(waiting, "Unschedulable")["message"]

    racks(cluster, "b")
    placed = wait_status(cluster, "train", phase="Running", running=0)
    assert [(each["type"], each["status"]) for each in placed["status"]["conditions"]] == [("Scheduled", "True")]
    set_phase(cluster, "Running", "train-0", "train-1")
    wait_status(cluster, "train", phase="Running", running=2)
    set_phase(cluster, "Succeeded", "train-0")
    wait_status(cluster, "train", phase="Running", running=1, succeeded=1)
    set_phase(cluster, "Succeeded", "train-1")
    wait_status(cluster, "train", phase="Completed", running=0, succeeded=2)


def test_a_gang_that_lost_a_member_is_unknown_and_keeps_the_conditions_of_others(cluster, moorage):
    racks(cluster, "a", "b")
    audited = pod_group("train") | {"status": {"conditions": [{"type": "Audited", "status": "True"}]}}
    cluster.call("POST", cluster.path(VOLCANO), audited)
    create(cluster, *members("train"))
    moorage.start(ALONE)
    wait_status(cluster, "train", phase="Running")

    cluster.delete("Pod", "train-1")

    broken = wait_status(cluster, "train", phase="Unknown")
    assert [each["type"] for each in broken["status"]["conditions"]] == ["Audited", "Unschedulable"]
    assert condition(broken, "Unschedulable")["reason"] == "NotEnoughTasks"


def test_what_volcanos_scheduler_writes_is_not_written_back(cluster, moorage):
    create(cluster, NODE, *(each for name in SITUATIONS for each in gang_in(name, name)))
    # The pods do not name the PodGroup that Moorage makes, so to Volcano it has none.
    create(cluster, leader_worker_set({}), lws_pod(0, 0), lws_pod(0, 1))
    situations = {name: name for name in SITUATIONS} | {"serve-0": "waiting"}
    moorage.start(ALONE)
    for name in situations:
        wait_group(cluster, name, lambda group: group["status"].get("conditions"))
    wait_status(cluster, "serve-0", phase="Running")

    written = []
    for cycle in range(3):
        written.append(one_cycle(cluster, situations))
        let_it_catch_up(cluster, f"marker-{cycle}")
    assert set(written[0]) == set(situations) - {"waiting"}
    assert written[-1] == []
    assert "Pending" not in [cluster.get(VOLCANO, name)["status"]["phase"] for name in situations]
    assert "1000 cpu" in condition(cluster.get(VOLCANO, "waiting"), "Unschedulable")["message"]

    # With Volcano's scheduler gone, the next change is reported, and a status that was wiped comes back.
    cluster.delete("Pod", "running-1")
    wait_status(cluster, "running", phase="Unknown", running=1)
    cluster.patch(VOLCANO, "running", {"status": None})
    wait_status(cluster, "running", phase="Unknown", running=1)


def test_a_write_is_tried_again_and_nothing_is_written_or_tried_twice(cluster, moorage, proxy):
    racks(cluster, "a", "b")
    create(cluster, pod_group("runs"), *members("runs"), pod_group("waits"), *members("waits", cpu="5"))
    proxy.answer("PATCH", "podgroups/runs", 500, count=2)
    first = moorage.start(ALONE, proxy=proxy)
    wait_status(cluster, "runs", phase="Running")
    wait_group(cluster, "waits", lambda group: condition(group, "Unschedulable"))
    let_it_catch_up(cluster)
    first.kill()
    writes = len(proxy.seen(WRITES, "podgroups/(runs|waits)"))

    second = moorage.start(ALONE, proxy=proxy)
    let_it_catch_up(cluster, "later")

    assert len(proxy.seen(WRITES, "podgroups/(runs|waits)")) == writes
    # One attempt for each pod that waits: two of `waits`, and the two markers.
    assert second.metric("scheduler_schedule_attempts_total", result="unschedulable") == 4


def test_a_standby_writes_nothing_until_it_leads(cluster, moorage, proxy):
    leader = moorage.start(*SHORT_LEASE)
    moorage.start(*SHORT_LEASE, proxy=proxy, until="msg=synced")
    let_it_catch_up(cluster)
    assert not proxy.seen(WRITES, "podgroups")

    leader.kill()
    cluster.create(pod_group("train", owner=cluster.create(volcano_job("train", schedulerName=NAME))))

    wait_status(cluster, "train", phase="Inqueue")


def test_a_violation_is_a_condition_and_one_event_and_moves_nothing(cluster, moorage):
    racks(cluster, "a", "b")
    create(cluster, pod_group("train"), *members("train"))
    process = moorage.start(ALONE)
    wait_status(cluster, "train", phase="Running")

    cluster.patch(VOLCANO, "train", {"spec": {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}})

    violated = wait_group(cluster, "train", lambda group: condition(group, "TopologyViolated"))
    assert "must be within one rack" in condition(violated, "TopologyViolated")["message"]
    set_phase(cluster, "Running", "train-0", "train-1")
    wait_status(cluster, "train", phase="Running", running=2)
    event = wait_event(cluster, "train", "TopologyViolated")
    assert (event["type"], event.get("series"), process.log.count("outside its topology")) == ("Warning", None, 1)

    cluster.patch("Node", "node-b", {"metadata": {"labels": {RACK: "a"}}})
    wait_group(cluster, "train", lambda group: not condition(group, "TopologyViolated"))


def test_a_coscheduling_group_gets_its_own_phases(cluster, moorage):
    racks(cluster, "a")
    moorage.start(ALONE)
    first, second = (pod(name, labels={coscheduling.GROUP_LABEL: "pair"}) for name in ("one", "two"))

    create(cluster, pod_group("pair", kind=COSCHEDULING), first)
    wait_status(cluster, "pair", COSCHEDULING, phase="Pending")
    cluster.create(second)
    wait_status(cluster, "pair", COSCHEDULING, phase="Scheduling")
    for name in ("one", "two"):
        wait_bound(cluster, name)
    set_phase(cluster, "Running", "one", "two")
    wait_status(cluster, "pair", COSCHEDULING, phase="Running", running=2)
    set_phase(cluster, "Succeeded", "one", "two")
    wait_status(cluster, "pair", COSCHEDULING, phase="Finished", running=0, succeeded=2)


def test_each_group_of_ours_gets_a_pod_group_that_follows_its_set_and_its_leader(cluster, moorage):
    racks(cluster, "a")
    moorage.start(ALONE)
    _, leader, _ = create(cluster, leader_worker_set({volcano.TOPOLOGY_MODE: "hard"}), lws_pod(0, 0), lws_pod(0, 1))
    cluster.create(lws_pod(1, 0, schedulerName="other"))

    def owners(group):
        return [each["uid"] for each in group["metadata"]["ownerReferences"]]

    group = wait_status(cluster, "serve-0", phase="Running")
    assert owners(group) == [leader["metadata"]["uid"]]
    assert group["spec"]["minMember"] == 2
    assert group["spec"]["networkTopology"] == {"mode": "hard", "highestTierAllowed": 1}

    cluster.patch(LWS, "serve", {"metadata": {"annotations": {volcano.TOPOLOGY_TIER: "2"}}})
    wait_group(cluster, "serve-0", lambda group: group["spec"]["networkTopology"]["highestTierAllowed"] == 2)
    cluster.patch(LWS, "serve", {"metadata": {"annotations": None}})
    wait_group(cluster, "serve-0", lambda group: "networkTopology" not in group["spec"])
    cluster.delete("Pod", "serve-0")
    leader = cluster.create(lws_pod(0, 0))
    wait_group(cluster, "serve-0", lambda group: owners(group) == [leader["metadata"]["uid"]])
    assert [each["metadata"]["name"] for each in cluster.list(VOLCANO)] == ["serve-0"]

    for name in ("serve-0", "serve-0-1"):
        cluster.delete("Pod", name)
    wait_until(lambda: not cluster.list(VOLCANO), "the PodGroup to go with its group")


def test_the_pod_group_that_the_pods_name_is_awaited_and_used(cluster, moorage):
    racks(cluster, "a")
    moorage.start(ALONE)
    create(cluster, leader_worker_set({volcano.TOPOLOGY_MODE: "soft", volcano.TOPOLOGY_TIER: "2"}))
    create(cluster, lws_pod(0, 0, "serve-0-abc"), lws_pod(0, 1, "serve-0-abc"), lws_pod(1, 0))
    wait_status(cluster, "serve-1", phase="Inqueue")
    let_it_catch_up(cluster)

    cluster.create(pod_group("serve-0-abc", 1))

    group = wait_status(cluster, "serve-0-abc", phase="Running")
    assert group["spec"]["minMember"] == 1
    assert group["spec"]["networkTopology"] == {"mode": "soft", "highestTierAllowed": 2}
    assert {each["metadata"]["name"] for each in cluster.list(VOLCANO)} == {"serve-0-abc", "serve-1", "marker"}


def test_a_strangers_pod_group_of_the_same_name_is_left_alone(cluster, moorage):
    stranger, *_ = create(cluster, pod_group("serve-0", 7), leader_worker_set({}), lws_pod(0, 0))

    moorage.start(ALONE).wait_for_log("another has its name")

    let_it_catch_up(cluster)
    assert cluster.get(VOLCANO, "serve-0") == stranger


def test_pod_groups_follow_when_their_crd_appears_later(own_cluster):
    crds.install_crds(own_cluster, crds.LEADER_WORKER_SETS)
    racks(own_cluster, "a")
    with Installation(own_cluster) as moorage:
        process = moorage.start(ALONE)
        create(own_cluster, leader_worker_set({}), lws_pod(0, 0), lws_pod(0, 1))
        wait_bound(own_cluster, "serve-0-1")

        crds.install_crds(own_cluster, crds.VOLCANO_POD_GROUPS)

        wait_status(own_cluster, "serve-0", phase="Running")
        assert "could not keep" not in process.log
