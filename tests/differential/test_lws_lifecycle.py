"""The real LWS controller and webhooks, plain and in Volcano mode, with `moorage run` under its printed rights."""

import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from moorage.api.gangs import lws, volcano
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.errors import SandboxError
from moorage.sandbox.kubelet import STOP_DELAY
from moorage.sandbox.lws_controller import LwsController
from moorage.sandbox.simulation import simulate
from tests.cli.command import SCRIPTS
from tests.support import made_pods
from tests.support.builders import document
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.live import ALONE, Installation, create, pod, wait_bound
from tests.support.live_gangs import LWS as KIND
from tests.support.live_gangs import POD_GROUP, RACK, priority_class, replica, wait_all_rejected
from tests.support.peers import LWS, LWS_FOR_VOLCANO
from tests.support.volcano import SCHEDULER as VOLCANO

EXAMPLES = Path(__file__).parents[2] / "examples" / "gangs"
ZONE, GPU = "topology.kubernetes.io/zone", "nvidia.com/gpu"
RECORDING = LWS._replace(project="lws-pods")
MARKS = (lws.NAME, lws.GROUP_INDEX, lws.WORKER_INDEX, lws.SUBGROUP_INDEX, lws.SIZE, "role")
PATIENCE = 180


def template(role="worker", image="app:1", limits=None, **spec):
    container = {"name": "main", "image": image, "resources": {"limits": limits or {"cpu": "1"}}}
    return {
        "metadata": {"labels": {"role": role}},
        "spec": {"schedulerName": "volcano", "containers": [container], **spec},
    }


def manifest(name, templates, annotations=None, **spec):
    spec["leaderWorkerTemplate"] = {"workerTemplate": template(), **templates}
    made = document(*KIND.rsplit("/", 1), name, "default", spec=spec)
    made["metadata"]["annotations"] = annotations or {}
    return made


def subgroups(size, **policy):
    return {"size": size, "subGroupPolicy": {"subGroupSize": 2, **policy}}


LEADER = template("leader", limits={"cpu": "2", "memory": "1Gi"}, nodeSelector={ZONE: "zone-a"})
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
SHAPES = {
    each["metadata"]["name"]: each
    for each in (
        manifest("defaults", {}),
        manifest("groups", {"size": 3}, replicas=2),
        manifest("own-leader", {"size": 2, "leaderTemplate": LEADER}),
        manifest("leader-ready", {"size": 3, "leaderTemplate": LEADER}, startupPolicy="LeaderReady"),
        manifest("even-subgroups", subgroups(4)),
        manifest("odd-subgroups", subgroups(5)),
        manifest("leader-excluded", subgroups(5, subGroupPolicyType="LeaderExcluded")),
        manifest("claims", {"size": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}),
    )
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_plan_makes_the_pods_that_the_real_controller_made(name):
    assert made_pods.predicted([SHAPES[name]], MARKS) == RECORDING.recorded()[name]


@pytest.fixture(scope="module", params=[LWS, LWS_FOR_VOLCANO], ids=["plain", "volcano-mode"])
def peer(request):
    request.param.folder()
    return request.param


@pytest.fixture(scope="module")
def installed(peer):
    """The manual's nodes, LWS with the manual's patch, and a Moorage that serves the name `volcano`."""

    async def stand_aside(*_):
        return None

    with pytest.MonkeyPatch.context() as patching, ControlPlane() as plane:
        patching.setattr(LwsController, "reconcile", stand_aside)
        cluster = Cluster(plane)
        VOLCANO.install_crds(plane)
        peer.start(plane)
        patch = subprocess.check_output([SCRIPTS / "moorage", "install", "--lws-patch"], text=True)
        plane.kubectl("patch", "crd", "leaderworkersets.leaderworkerset.x-k8s.io", "--type=json", "--patch", patch)
        plane.kubectl("create", "-f", EXAMPLES / "nodes.yaml")
        cluster.create(priority_class("urgent", 1000))
        plane.start_controller_manager(["statefulset", "garbagecollector"])
        with simulate(plane), Installation(cluster, scheduler_name="volcano") as installation:
            scheduler = installation.start("--scheduler-name=volcano", ALONE)
            wait_until(lambda: is_admitted(cluster, manifest("probe", {}, networkTopology={})), "LWS", PATIENCE)
            yield cluster
            assert "forbidden" not in scheduler.log


def is_admitted(cluster, obj):
    try:
        return cluster.call("POST", f"{cluster.path(KIND)}?dryRun=All&fieldValidation=Strict", obj)
    except ApiError:
        return False


@pytest.fixture
def cluster(installed):
    """Each test ends with the end of its sets, which leaves no pod and no PodGroup."""
    yield installed
    print(installed.plane.kubectl("get", "pods,podgroups,statefulsets", "-o", "wide"))
    installed.plane.kubectl("delete", "lws", "--all")
    for each in installed.list("Pod", labelSelector=f"!{lws.NAME}"):
        installed.delete("Pod", each["metadata"]["name"])
    wait_until(lambda: not installed.list("Pod") and not installed.list(POD_GROUP), "all to be gone", PATIENCE)


def members(cluster, name):
    return cluster.list("Pod", labelSelector=f"{lws.NAME}={name}")


def has_orphans(cluster, name, pods):
    """Until it is collected, the StatefulSet of a leader that has gone makes workers, and the next leader gets them."""
    objects = [*pods, *cluster.list("StatefulSet", labelSelector=f"{lws.NAME}={name}")]
    living = {each["metadata"]["uid"] for each in (*objects, cluster.get(KIND, name))}
    return any(each["metadata"]["ownerReferences"][0]["uid"] not in living for each in objects)


def wait_running(cluster, name, groups, size, image=None, without=()):
    """Until exactly these groups run, with none of the uids in `without`. Returns the pods."""
    names = {each for group in range(groups) for each in replica(name, size, group)}

    def is_wanted(each):
        meta = each["metadata"]
        has_image = image in (None, each["spec"]["containers"][0]["image"])
        is_new = meta["uid"] not in without and "deletionTimestamp" not in meta
        return each["status"]["phase"] == "Running" and has_image and is_new

    def running():
        pods = members(cluster, name)
        is_whole = {each["metadata"]["name"] for each in pods} == names and all(map(is_wanted, pods))
        return is_whole and not has_orphans(cluster, name, pods) and pods

    return wait_until(running, f"{groups} groups of {size} of {name} to run", PATIENCE)


def spans(cluster, pods, *levels):
    """For each group, how many domains it is in."""
    labels = {each["metadata"]["name"]: each["metadata"]["labels"] for each in cluster.list("Node")}
    domains = defaultdict(set)
    for each in pods:
        domain = tuple(labels[each["spec"]["nodeName"]][level] for level in levels)
        domains[each["metadata"]["labels"][lws.GROUP_INDEX]].add(domain)
    return [len(each) for each in domains.values()]


def uids(pods, group=None):
    metas = (each["metadata"] for each in pods)
    return {meta["uid"] for meta in metas if group in (None, meta["labels"][lws.GROUP_INDEX])}


def wait_pod_groups(cluster, name, tier, phase):
    """Until the set's PodGroups are just those of its leaders, with this setting and phase."""

    def agree():
        leaders = [each["metadata"] for each in members(cluster, name)]
        leaders = [each for each in leaders if each["labels"][lws.WORKER_INDEX] == "0"]
        names = [each["annotations"].get(volcano.GROUP_NAME, each["name"]) for each in leaders]
        seen = {
            each["metadata"]["name"]: (each["spec"].get("networkTopology"), each.get("status", {}).get("phase"))
            for each in cluster.list(POD_GROUP, labelSelector=f"{lws.NAME}={name}")
        }
        return names and seen == dict.fromkeys(names, ({"mode": "hard", "highestTierAllowed": tier}, phase))

    wait_until(agree, f"the PodGroups of {name} to be {phase}, with tier {tier}", PATIENCE)


@pytest.mark.cluster
@pytest.mark.slow
class TestWithTheRealController:
    def test_the_manuals_examples_reach_their_pod_groups_and_land_within_their_tiers(self, cluster, peer):
        kubectl = cluster.plane.kubectl
        kubectl("apply", "-f", EXAMPLES / "inference.yaml")
        pods = wait_running(cluster, "inference", 2, 4)
        assert spans(cluster, pods, ZONE, RACK) == [1, 1]
        assert {volcano.GROUP_NAME in each["metadata"]["annotations"] for each in pods} == {peer is LWS_FOR_VOLCANO}
        wait_pod_groups(cluster, "inference", 2, "Running")

        kubectl("scale", "lws/inference", "--replicas=1")
        wait_running(cluster, "inference", 1, 4)
        kubectl("apply", "-f", EXAMPLES / "training.yaml")
        wait_all_rejected(cluster, replica("training", 6), saying="it fits at tier 2")
        wait_pod_groups(cluster, "training", 1, "Inqueue")
        waiting = uids(members(cluster, "training"))

        with pytest.raises(SandboxError, match=r"spec\.networkTopology\.mode"):
            kubectl("patch", "lws/training", "--type=merge", "-p", '{"spec": {"networkTopology": {"mode": "firm"}}}')
        cluster.patch(KIND, "training", {"spec": {"networkTopology": {"highestTierAllowed": 2}}})
        pods = wait_running(cluster, "training", 1, 6)
        assert (uids(pods), spans(cluster, pods, ZONE)) == (waiting, [1])
        wait_pod_groups(cluster, "training", 2, "Running")

    @pytest.mark.parametrize("startup", ["LeaderCreated", "LeaderReady"])
    def test_a_set_lives_through_an_update_a_resize_a_lost_pod_and_a_preemption(self, cluster, startup):
        def settled(groups, size, image, without=()):
            pods = wait_running(cluster, "serve", groups, size, image, without)
            assert spans(cluster, pods, ZONE, RACK) == [1] * groups
            wait_pod_groups(cluster, "serve", 1, "Running")
            return pods

        def edit(replicas, size, image):
            templates = {"size": size, "workerTemplate": template(image=image, limits={GPU: "8"})}
            return manifest("serve", templates, replicas=replicas, startupPolicy=startup, networkTopology={})

        cluster.create(edit(2, 3, "app:1"))
        settled(2, 3, "app:1")
        cluster.patch(KIND, "serve", edit(2, 3, "app:2"))
        settled(2, 3, "app:2")
        cluster.patch(KIND, "serve", edit(4, 4, "app:2"))
        full = settled(4, 4, "app:2")

        # LWS restarts a group only if it sees the pod while that is ending.
        cluster.patch("Pod", "serve-1-2", {"metadata": {"annotations": {STOP_DELAY: "5s"}}})
        cluster.delete("Pod", "serve-1-2", grace_seconds=30)
        mended = settled(4, 4, "app:2", without=uids(full, "1"))
        assert uids(full) - uids(mended) == uids(full, "1")

        urgent = pod("urgent", schedulerName="volcano", priorityClassName="urgent")
        urgent["spec"]["containers"][0]["resources"] = {"limits": {GPU: "8"}}
        cluster.create(urgent)
        wait_bound(cluster, "urgent")
        bound = f"{lws.NAME}=serve", "spec.nodeName!="
        wait_until(lambda: len(cluster.list("Pod", labelSelector=bound[0], fieldSelector=bound[1])) == 12, "3 groups")
        [evicted] = [group for group in "0123" if not uids(mended, group) <= uids(members(cluster, "serve"))]
        wait_all_rejected(cluster, [f"serve-{evicted}"])
        cluster.delete("Pod", "urgent")
        readmitted = settled(4, 4, "app:2", without=uids(mended, evicted))
        assert uids(mended) - uids(readmitted) == uids(mended, evicted)

    def test_exclusive_groups_each_get_a_zone_although_workers_come_only_after_their_leader(self, cluster):
        templates = {"size": 5, "workerTemplate": template(limits={GPU: "8"})}
        cluster.create(manifest("apart", templates, {lws.EXCLUSIVE: ZONE}, replicas=2))

        assert spans(cluster, wait_running(cluster, "apart", 2, 5), ZONE) == [1, 1]

    def test_it_makes_the_pods_that_are_recorded(self, cluster):
        def pods_of(name):
            spec = SHAPES[name]["spec"]
            count = spec.get("replicas", 1) * spec["leaderWorkerTemplate"].get("size", 1)
            pods = wait_until(lambda: len(pods := members(cluster, name)) == count and pods, name, PATIENCE)
            for each in pods:
                del each["metadata"]["generateName"]  # A StatefulSet sets it, and names its pods all the same.
            return made_pods.made(pods, MARKS)

        create(cluster, *SHAPES.values())
        seen = {name: pods_of(name) for name in SHAPES}

        RECORDING.record(seen)
        assert seen == RECORDING.recorded()
