"""Queues under the real `moorage run`. No kubelet runs, so a deleted pod stays until the test finishes it."""

import json

import pytest

from moorage.install.scheduler import install_objects
from moorage.install.shadow import shadow_objects
from moorage.sandbox.controlplane import ControlPlane
from tests.live.test_extenders import serving
from tests.support.builders import document, namespace, with_metadata, with_spec
from tests.support.cluster import Cluster, wait_until
from tests.support.live import ALONE, Installation, create, pod, wait_bound, wait_event, wait_rejected
from tests.support.live_gangs import configured, gang, member, priority_class, ranks, terminating, wait_all_rejected
from tests.support.live_queues import (
    CLUSTER_QUEUE,
    FLAVOR,
    KAI,
    LOCAL_QUEUE,
    QUEUE_NAME,
    VOLCANO,
    group,
    install,
    job,
    kai_queue,
    nodes,
    queued,
    running,
    team,
    volcano_queue,
    wait_running,
    wait_status,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane() as plane:
        install(Cluster(plane))
        yield plane


def finish_evictions(cluster, *names):
    wait_until(lambda: terminating(cluster) >= set(names), f"{names} to be evicted")
    assert terminating(cluster) == set(names)
    for name in names:
        cluster.delete("Pod", name)


def without_queue_rights():
    """As the first release printed them."""
    objects = install_objects()
    for rule in (rule for each in objects for rule in each.get("rules", ())):
        rule["resources"] = [each for each in rule["resources"] if "queues" not in each] or ["nothing"]
    return objects


def test_three_teams_borrow_and_reclaim_through_kill_9(cluster, proxy, moorage):
    create(cluster, *nodes(6), FLAVOR, *team("a", 2), *team("b", 2), *team("c", 2))
    process = moorage.start(ALONE, proxy=proxy)
    for name, priority in (("keep", 2), ("second", 1), ("first", 0)):
        create(cluster, document("kueue.x-k8s.io/v1beta2", "WorkloadPriorityClass", name, value=priority))
    for name in ("keep", "second", "first"):
        for each in group(name, 2, "a"):
            each["metadata"]["labels"] = each["metadata"]["labels"] | {"kueue.x-k8s.io/priority-class": name}
            cluster.create(each)
    wait_running(cluster, *ranks("keep", 2), *ranks("second", 2), *ranks("first", 2))

    never_sent = proxy.hold("DELETE", "/pods/first-1$", count=None)
    create(cluster, *group("b", 2, "b"))
    wait_until(lambda: never_sent.hits and terminating(cluster) == {"first-0"}, "half of the eviction")
    process.kill()
    process = moorage.start(ALONE)
    finish_evictions(cluster, *ranks("first", 2))
    create(cluster, *group("again", 2, "a"))
    wait_running(cluster, *ranks("keep", 2), *ranks("second", 2), *ranks("b", 2))
    said = wait_event(cluster, "first-1", "Preempted")["message"]
    assert "makes way for PodGroup default/b in ClusterQueue b, which reclaims what ClusterQueue a has borrowed" in said

    process.kill()
    create(cluster, *group("c", 2, "c"))
    process = moorage.start(ALONE)
    finish_evictions(cluster, *ranks("second", 2))
    wait_running(cluster, *ranks("keep", 2), *ranks("b", 2), *ranks("c", 2))
    wait_all_rejected(cluster, ranks("again", 2), "ClusterQueue a")
    wait_status(cluster, CLUSTER_QUEUE, "a", admittedWorkloads=1, pendingWorkloads=1)
    assert [process.metric("moorage_queue_used", queue=name, resource="cpu") for name in "abc"] == [8, 8, 8]
    assert process.metric("moorage_queue_evictions_total", queue="a") == 1
    assert process.metric("moorage_queue_wait_seconds_count", queue="c") == 2

    for name in ranks("c", 2):
        cluster.delete("Pod", name)
    wait_running(cluster, *ranks("keep", 2), *ranks("b", 2), *ranks("again", 2))
    assert process.metric("moorage_queue_borrowed", queue="a", resource="cpu") == 8
    assert not terminating(cluster)


def test_work_from_before_the_queues_is_charged_but_stays_and_may_replace_a_pod(cluster, moorage):
    [description, *members] = gang("old", 3, topology=None)
    members = [with_spec(each, nodeName=f"n{rank}") for rank, each in enumerate(members)]
    create(cluster, *nodes(4), volcano_queue("small", 1), volcano_queue("large", 3))
    create(cluster, with_spec(description, queue="small"), *members)
    [description, *claimants] = gang("new", 2, topology=None)
    create(cluster, with_spec(description, queue="large"), *claimants)
    process = moorage.start(ALONE)
    wait_all_rejected(cluster, ranks("new", 2))
    assert process.metric("moorage_queue_used", queue="small", resource="cpu") == 12
    for name in ranks("new", 2):
        cluster.delete("Pod", name)

    cluster.delete("Pod", "old-2")
    create(cluster, member("old", 3), member("old", 4))

    wait_bound(cluster, "old-3")
    wait_rejected(cluster, "old-4", saying="Queue small")
    assert not terminating(cluster)


def test_a_queue_that_drains_loses_only_what_was_admitted_here(cluster, moorage):
    create(cluster, *nodes(4), FLAVOR, *team("a", 4), queued("old", "a", nodeName="n0"), *group("new", 2, "a"))
    moorage.start(ALONE)
    wait_running(cluster, "old", *ranks("new", 2))

    cluster.patch(CLUSTER_QUEUE, "a", {"spec": {"stopPolicy": "HoldAndDrain"}})

    finish_evictions(cluster, *ranks("new", 2))
    assert "since ClusterQueue a says HoldAndDrain" in wait_event(cluster, "new-0", "Preempted")["message"]
    wait_running(cluster, "old")


def test_work_from_before_the_queues_is_preempted_by_priority_as_ever(cluster, moorage):
    create(cluster, *nodes(1), FLAVOR, *team("a", 1), priority_class("high", 9), queued("old", "a", nodeName="n0"))
    moorage.start(ALONE)

    create(cluster, pod("urgent", priorityClassName="high"))

    finish_evictions(cluster, "old")


def test_without_the_rights_to_queues_it_says_so_and_places_as_before(cluster):
    create(cluster, *nodes(2), FLAVOR, *team("a", 1), queued("one", "a"), queued("two", "a"))
    with Installation(cluster, without_queue_rights) as moorage:
        process = moorage.start(ALONE)

        wait_running(cluster, "one", "two")
        assert process.log.count("queues are not enforced, for lack of rights") == 3


def test_a_pod_that_names_a_queue_waits_while_queues_cannot_be_listed(cluster, proxy, moorage):
    create(cluster, *nodes(3), FLAVOR, *team("a", 1), queued("one", "a"), queued("two", "a"), pod("plain"))
    fault = proxy.answer("GET", "/clusterqueues", 500, count=None)
    moorage.start(ALONE, proxy=proxy)
    wait_bound(cluster, "plain")
    assert "cannot list clusterqueues" in wait_event(cluster, "two", "FailedScheduling")["message"]
    assert running(cluster) == {"plain"}

    fault.release()

    wait_rejected(cluster, "two", saying="ClusterQueue a")
    wait_running(cluster, "plain", "one")


def test_a_pod_that_overtakes_its_queue_and_its_job_is_still_held(cluster, proxy, moorage):
    create(cluster, *nodes(1), FLAVOR)
    moorage.start(ALONE, proxy=proxy)
    proxy.stall_watches("/(clusterqueues|localqueues|jobs)")

    *_, made = create(cluster, *team("a", 0), job("train", 1, "a"))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": made["metadata"]["uid"]}
    create(cluster, with_metadata(pod("train-x"), ownerReferences=[owner | {"controller": True}]))

    wait_rejected(cluster, "train-x", saying="ClusterQueue a")


def test_kueues_finalizer_gives_it_the_quota_and_its_removal_hands_that_over(cluster, proxy, moorage):
    queue, local = team("a", 1)
    create(cluster, *nodes(4), FLAVOR, with_metadata(queue, finalizers=["kueue.x-k8s.io/resource-in-use"]), local)
    create(cluster, queued("one", "a"), queued("two", "a"))
    process = moorage.start(ALONE, proxy=proxy)
    wait_running(cluster, "one", "two")

    cluster.patch(CLUSTER_QUEUE, "a", {"metadata": {"finalizers": None}})
    wait_status(cluster, CLUSTER_QUEUE, "a", admittedWorkloads=2)
    create(cluster, queued("three", "a"), pod("admitted", labels={QUEUE_NAME: "a", "kueue.x-k8s.io/podset": "main"}))

    wait_rejected(cluster, "three", saying="ClusterQueue a")
    wait_bound(cluster, "admitted")
    assert "Kueue keeps the quota" in process.log


def test_each_projects_status_is_written_once_and_never_against_its_controller(cluster, proxy, moorage):
    create(cluster, *nodes(4), FLAVOR, *team("a", 1), volcano_queue("v", 1), kai_queue("k", 1))
    create(cluster, queued("one", "a"), queued("two", "a"), queued("kai", "k", "kai.scheduler/queue"))
    create(cluster, with_metadata(pod("volcano", "4"), annotations={"scheduling.volcano.sh/queue-name": "v"}))
    moorage.start(ALONE, proxy=proxy)
    usage = [{"name": "any", "resources": [{"name": "cpu", "total": "4", "borrowed": "0"}]}]
    wait_status(cluster, CLUSTER_QUEUE, "a", admittedWorkloads=1, pendingWorkloads=1, flavorsUsage=usage)
    wait_status(cluster, LOCAL_QUEUE, "a", admittedWorkloads=1, pendingWorkloads=1)
    assert wait_status(cluster, f"{VOLCANO}/Queue", "v", running=1)["allocated"]["cpu"] == "4"
    assert wait_status(cluster, f"{KAI}/Queue", "k", childQueues=[])["allocated"]["cpu"] == "4"

    path = cluster.path(f"{VOLCANO}/Queue", "v")
    cluster.call("PATCH", f"{path}/status?fieldManager=queue-controller", {"status": {"state": "Open"}})
    cluster.patch(CLUSTER_QUEUE, "a", {"status": {"pendingWorkloads": 7}}, subresource="status")
    cluster.delete("Pod", "volcano")
    cluster.delete("Pod", "kai")

    wait_status(cluster, f"{KAI}/Queue", "k", allocated={})
    assert [len(proxy.seen("PATCH", f"queues/{name}/status")) for name in "avk"] == [2, 1, 2]


def test_a_suspended_job_and_a_faulty_queue_are_told_why_nothing_happens(cluster, moorage):
    create(cluster, *nodes(1), *team("a", 1), job("paused", 1, "a", suspend=True), queued("one", "a"))

    moorage.start(ALONE)

    assert "nothing will resume it" in wait_event(cluster, "paused", "NeverResumed")["message"]
    assert "there is no ResourceFlavor any" in wait_event(cluster, "a", "InvalidQueue")["message"]
    wait_rejected(cluster, "one", saying="there is no ResourceFlavor any")
    create(cluster, FLAVOR)
    wait_bound(cluster, "one")


def test_kueues_config_map_turns_fair_sharing_on(cluster, moorage):
    create(cluster, *nodes(2), FLAVOR, *team("idle", 2), *team("a", 0), *team("b", 0), namespace("kueue-system"))
    moorage.start(ALONE)
    create(cluster, queued("one", "a"), queued("two", "a"))
    wait_running(cluster, "one", "two")
    create(cluster, queued("rival", "b"))
    wait_rejected(cluster, "rival", saying="ClusterQueue b")

    fair = {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}
    text = json.dumps({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "fairSharing": fair})
    create(cluster, document("v1", "ConfigMap", "kueue-manager-config", "kueue-system", data={"config.yaml": text}))

    finish_evictions(cluster, *wait_until(lambda: terminating(cluster), "an eviction"))
    wait_bound(cluster, "rival")


def test_a_shadow_would_not_start_what_a_queue_holds_back(cluster):
    other = {"schedulerName": "other"}
    create(cluster, *nodes(3), FLAVOR, *team("a", 1), queued("one", "a", nodeName="n0", **other))
    create(cluster, queued("held", "a", **other), pod("plain", **other))
    with Installation(cluster, lambda: shadow_objects(["other"])) as shadow:
        process = shadow.start("--shadow", "other", "--shadow-patience", "1s", until="msg=shadowing")

        process.wait_for_log("would.*plain")
        assert "held" not in process.log


def test_what_an_extender_has_bound_can_be_reclaimed_after_a_restart(cluster, moorage):
    def bind(request):
        binding = {"metadata": {"name": request["PodName"]}, "target": {"name": request["Node"]}}
        cluster.call("POST", f"{cluster.path('Pod', request['PodName'])}/binding", binding)
        return {}

    create(cluster, *nodes(1), FLAVOR, *team("a", 0), *team("b", 1), queued("borrower", "a"))
    with serving() as extender:
        extender.verbs = {"bind": bind}
        process = moorage.start(ALONE, config={"extenders": [extender.config("bind")]})
        wait_bound(cluster, "borrower")
        process.kill()
        assert len(extender.requests) == 1
    create(cluster, queued("owner", "b"))

    moorage.start(ALONE)

    finish_evictions(cluster, "borrower")
    wait_bound(cluster, "owner")


def test_reserved_room_is_lent_and_taken_back_after_a_restart(cluster, moorage):
    config = configured(reserveAfter="0s")
    create(cluster, *nodes(2), pod("busy", "4", nodeName="n0"), *gang("g", 2, topology=None))
    process = moorage.start(ALONE, config=config)
    wait_all_rejected(cluster, ranks("g", 2), "room is held")
    create(cluster, pod("endless", "4"), pod("willing", "4", labels={"volcano.sh/preemptable": "true"}))
    wait_running(cluster, "busy", "willing")
    wait_rejected(cluster, "endless")
    process.kill()
    moorage.start(ALONE, config=config)

    cluster.delete("Pod", "busy")

    finish_evictions(cluster, "willing")
    wait_running(cluster, *ranks("g", 2))
    assert "whose reserved room it has borrowed" in wait_event(cluster, "willing", "Preempted")["message"]
