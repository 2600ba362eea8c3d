"""Moves under the real controllers of ReplicaSets, StatefulSets and budgets, audited from the server's own history."""

import json
from contextlib import closing

import pytest

from moorage.api.gangs import volcano
from moorage.install.shadow import shadow_objects
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.kubelet import START_DELAY
from moorage.sandbox.simulation import simulate
from tests.support import builders
from tests.support.cluster import Cluster, wait_until
from tests.support.crds import VOLCANO_POD_GROUPS, install_crds
from tests.support.live import ALONE, NAME, Installation, condition, create, node_of, pod, wait_event
from tests.support.live_gangs import RACK, gang, racks, ranks, wait_all_rejected, wait_landed

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
MEMBERS, JOURNAL = ranks("llm", 2), ("ConfigMap", "moorage-moves", "kube-system")
EVICTION = "POST", "/eviction$"


def moving(scheduler=NAME):
    return {"profiles": [{"schedulerName": scheduler, "pluginConfig": [{"name": "Moves", "args": {"after": "0s"}}]}]}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane, simulate(plane):
        plane.start_controller_manager(["replicaset", "statefulset", "disruption", "resourcequota"])
        yield plane


@pytest.fixture
def cluster(plane):
    client = Cluster(plane)
    install_crds(client, VOLCANO_POD_GROUPS)
    yield client
    client.wipe()
    if client.get(*JOURNAL):
        client.delete(*JOURNAL)


class Web:
    """Two pods under a budget, one on each node of the only rack that is large enough. Each fits on b0 or c0."""

    def __init__(self, cluster, kind="ReplicaSet", *, down=1, annotations=None):
        self._cluster = cluster
        web = builders.workload(kind, "web", 2, "3", schedulerName=NAME)
        web["spec"]["template"]["metadata"]["annotations"] = {START_DELAY: "1s", **(annotations or {})}
        if kind == "StatefulSet":
            web["spec"]["podManagementPolicy"] = "Parallel"
        spec = {"selector": web["spec"]["selector"], "maxUnavailable": down}
        budget = builders.document("policy/v1", "PodDisruptionBudget", "web", "default", spec=spec)
        create(cluster, *racks(a=2, b=1, c=1), web, budget)
        pods = wait_until(lambda: len(found := self._pods()) == 2 and found, "the controller's pods")
        for name, node in zip(sorted(each["metadata"]["name"] for each in pods), ("a0", "a1"), strict=True):
            binding = builders.document("v1", "Binding", name, "default", target={"name": node})
            cluster.call("POST", cluster.path("Pod", name) + "/binding", binding)
        self.wait_allowed(down)
        listed = cluster.call("GET", f"{cluster.path('Pod')}?labelSelector=app%3Dweb")
        self._version = listed["metadata"]["resourceVersion"]
        self.originals = {each["metadata"]["uid"] for each in listed["items"]}

    def wait_allowed(self, count):
        def is_counted():
            budget = self._cluster.get("PodDisruptionBudget", "web")
            status = budget["status"]
            is_current = status.get("observedGeneration") == budget["metadata"]["generation"]
            return is_current and (status["currentHealthy"], status["disruptionsAllowed"]) == (2, count)

        wait_until(is_counted, "the budget to be counted")

    def allow(self, count):
        self._cluster.patch("PodDisruptionBudget", "web", {"spec": {"maxUnavailable": count}})
        self.wait_allowed(count)

    def nodes(self):
        return sorted(each["spec"].get("nodeName", "") for each in self._pods() if _is_ready(each))

    def history(self):
        """The uids of those that were evicted, and the fewest that were ready at any time."""
        query = f"watch=1&timeoutSeconds=1&labelSelector=app%3Dweb&resourceVersion={self._version}"
        with closing(self._cluster.plane.connect()) as connection:
            connection.request("GET", f"{self._cluster.path('Pod')}?{query}", headers=self._cluster.headers())
            changes = [json.loads(line)["object"] for line in connection.getresponse().read().splitlines()]
        ready, evicted, fewest = dict.fromkeys(self.originals, True), set(), len(self.originals)
        for each in changes:
            ready[uid := each["metadata"]["uid"]] = _is_ready(each)
            fewest = min(fewest, sum(ready.values()))
            if "deletionTimestamp" in each["metadata"]:
                assert condition(each, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
                evicted.add(uid)
        return evicted, fewest

    def assert_moved_once(self, fewest_ready=1):
        assert wait_landed(self._cluster, MEMBERS) == {"a"}
        wait_until(lambda: self.nodes() == ["b0", "c0"], "the replacements to be ready")
        evicted, fewest = self.history()
        assert evicted == self.originals
        assert fewest >= fewest_ready
        events = self._cluster.list("Event", fieldSelector="reason=Moving")
        assert sorted(each["involvedObject"]["uid"] for each in events) == sorted(self.originals)
        assert all("to make room for gang default/llm" in each["message"] for each in events)
        wait_until(lambda: not journal(self._cluster)["clearing"], "the journal to be closed")

    def assert_untouched(self):
        assert self.history() == (set(), 2)

    def _pods(self):
        return self._cluster.list("Pod", labelSelector="app=web")


def _is_ready(obj):
    return condition(obj, "Ready").get("status") == "True" and "deletionTimestamp" not in obj["metadata"]


def journal(cluster):
    return json.loads(cluster.get(*JOURNAL)["data"]["journal.json"])


def evictions(proxy):
    return [each for each in proxy.seen(*EVICTION) if not json.loads(each.body)["deleteOptions"]["dryRun"]]


def test_a_rack_is_freed_within_the_budget_and_the_gang_runs(cluster, moorage):
    web = Web(cluster)
    create(cluster, *gang("llm", 2))

    process = moorage.start(config=moving())

    web.assert_moved_once()
    assert "Moving default/web-" in wait_event(cluster, "llm-0", "MakingRoom")["message"]
    wait_event(cluster, "llm-0", "RoomMade")
    assert process.metric("moorage_move_evictions_total") == 2
    assert process.metric("moorage_move_plans_total", outcome="done") == 1


def test_after_kill_9_the_room_is_held_again_and_nothing_is_evicted_twice(cluster, moorage, proxy):
    web = Web(cluster, down=2)
    create(cluster, *gang("llm", 2))
    never_bound = proxy.drop("POST", "/binding$", count=None)
    process = moorage.start(ALONE, config=moving(), proxy=proxy)
    wait_until(lambda: never_bound.hits > 1, "the first replacement to be tried again")
    process.kill()
    assert len(evictions(proxy)) == 1
    # It fits on the node that was freed, and on both targets.
    create(cluster, pod("intruder", "2"))

    moorage.start(ALONE, config=moving())

    web.assert_moved_once(fewest_ready=0)
    assert not node_of(cluster, "intruder")


def test_after_kill_9_during_its_binds_the_gang_keeps_its_room_from_an_older_pod(cluster, moorage, proxy):
    web = Web(cluster, down=2)
    create(cluster, pod("intruder", "2", nodeSelector={RACK: "a"}), *gang("llm", 2))
    never_bound = proxy.drop("POST", "/llm-./binding$", count=None)
    process = moorage.start(ALONE, config=moving(), proxy=proxy)
    wait_until(lambda: never_bound.hits > 4, "the gang's binds to be tried again")
    process.kill()

    moorage.start(ALONE, config=moving())

    web.assert_moved_once(fewest_ready=0)
    assert not node_of(cluster, "intruder")


def test_an_eviction_that_outlives_its_sender_spares_a_replacement_of_the_same_name(cluster, moorage, proxy):
    web = Web(cluster, "StatefulSet")
    create(cluster, *gang("llm", 2))
    proxy.hold(*EVICTION, seconds=0)  # The dry run.
    lingering = proxy.hold(*EVICTION)
    process = moorage.start(ALONE, config=moving(), proxy=proxy)
    wait_until(lambda: lingering.hits, "the first eviction")
    process.kill()
    moorage.start(ALONE, config=moving())
    wait_landed(cluster, MEMBERS)
    web.wait_allowed(1)

    lingering.release()

    assert wait_until(lambda: evictions(proxy)[0].status) == 409
    web.assert_moved_once()


def test_a_budget_that_is_spent_at_the_last_moment_delays_the_move(cluster, moorage, proxy):
    web = Web(cluster)
    create(cluster, *gang("llm", 2))
    proxy.hold(*EVICTION, seconds=0)
    on_its_way = proxy.hold(*EVICTION)
    moorage.start(ALONE, config=moving(), proxy=proxy)
    wait_until(lambda: on_its_way.hits, "the first eviction")

    web.allow(0)
    on_its_way.release()

    assert "disruption budget" in wait_event(cluster, "llm-0", "MoveRefused")["message"]
    assert web.nodes() == ["a0", "a1"]
    cluster.patch("PodDisruptionBudget", "web", {"spec": {"maxUnavailable": 1}})
    web.assert_moved_once()


def test_no_member_of_a_gang_goes_while_one_is_refused(cluster, moorage, proxy):
    group = builders.document(volcano.PodGroup.api_version, "PodGroup", "web", "default", spec={"minMember": 2})
    web = Web(cluster, "StatefulSet", down=2, annotations={volcano.GROUP_NAME: "web"})
    create(cluster, group, *gang("llm", 2))
    refusal = proxy.answer("POST", "/web-1/eviction$", 429, retry_after=60, count=None)
    moorage.start(ALONE, config=moving(), proxy=proxy)

    wait_event(cluster, "llm-0", "MoveRefused")

    assert not evictions(proxy)
    refusal.release()
    web.assert_moved_once(fewest_ready=0)


def restrict(cluster, kind, **spec):
    cluster.create(builders.document("v1", kind, "rules", "default", spec=spec))
    if kind == "ResourceQuota":
        wait_until(lambda: cluster.get(kind, "rules")["status"].get("used"), "the quota to be counted")


@pytest.mark.parametrize("words", ["exceeded quota: rules", "minimum cpu usage", "cannot tell whether"])
def test_a_pod_whose_replacement_may_be_refused_is_left_alone(cluster, moorage, proxy, words):
    web = Web(cluster)
    create(cluster, *gang("llm", 2))
    if "quota" in words:
        restrict(cluster, "ResourceQuota", hard={"pods": "3"})
    elif "minimum" in words:
        restrict(cluster, "LimitRange", limits=[{"type": "Container", "min": {"cpu": "3500m"}}])
    else:
        proxy.answer("GET", "/resourcequotas", 403, count=None)

    moorage.start(ALONE, config=moving(), proxy=proxy)

    assert words in wait_event(cluster, "llm-0", "MovesStopped")["message"]
    refusal = wait_event(cluster, "llm-0", "MoveRefused")["message"]
    wait_until(lambda: any(key in refusal for key in journal(cluster)["settled"]), "the pod to be left alone")
    web.assert_untouched()


def test_a_quota_that_is_just_full_lets_a_gang_move(cluster, moorage):
    group = builders.document(volcano.PodGroup.api_version, "PodGroup", "web", "default", spec={"minMember": 2})
    web = Web(cluster, "StatefulSet", down=2, annotations={volcano.GROUP_NAME: "web"})
    create(cluster, group, *gang("llm", 2))
    restrict(cluster, "ResourceQuota", hard={"pods": "4"})

    moorage.start(ALONE, config=moving())

    web.assert_moved_once(fewest_ready=0)


@pytest.mark.parametrize("fault", ["forbidden", "unreadable"])
def test_without_its_journal_it_schedules_and_moves_nothing(cluster, moorage, proxy, fault):
    web = Web(cluster)
    if fault == "forbidden":
        proxy.answer("PATCH", "/configmaps/moorage-moves", 403, count=None)
    else:
        cluster.create(builders.document("v1", *JOURNAL, data={"journal.json": '{"evictions": 1}'}))
    create(cluster, *gang("llm", 2), pod("small", "100m", nodeSelector={builders.HOSTNAME: "b0"}))

    moorage.start(ALONE, config=moving(), proxy=proxy)

    assert "the ConfigMap kube-system/moorage-moves" in wait_event(cluster, "llm-0", "MovesStopped")["message"]
    wait_landed(cluster, ["small"])
    web.assert_untouched()


def test_nothing_is_moved_by_default_or_by_a_shadow(cluster, moorage, proxy):
    web = Web(cluster)
    create(cluster, *gang("llm", 2))
    with Installation(cluster, shadow_objects, schedulers=[NAME]) as shadow:
        flags = "--shadow", NAME, "--shadow-patience", "100ms"
        process = shadow.start(*flags, config=moving(), proxy=proxy, until="msg=shadowing")
        wait_until(lambda: process.metric("moorage_shadow_decisions_total"), "its verdict")
    assert {each.method for each in proxy.requests} == {"GET"}

    moorage.start(ALONE, proxy=proxy)

    wait_all_rejected(cluster, MEMBERS)
    web.assert_untouched()
    assert not proxy.seen(".*", "moorage-moves")
