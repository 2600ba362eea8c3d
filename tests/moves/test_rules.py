"""Who stays and why, and which lists of moves can be made."""

import pytest

import moorage
from moorage.engine.events import Upserted
from moorage.moves.confirming import confirm
from moorage.moves.model import Move
from moorage.moves.scene import Scene
from moorage.planning.snapshot import snapshot
from moorage.planning.world import configured_world
from tests.properties import queue_objects as q
from tests.support import builders as b
from tests.support import gang_builders as g
from tests.support import nvidia

NODES = [b.node(name, zone=name[0]) for name in ("a0", "a1", "b0")]
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
KARPENTER = "karpenter.sh/do-not-disrupt"
SCRATCH = [{"name": "tmp", "emptyDir": {}}]


def owned(name="p", node="a0", cpu="1", *, by=("ReplicaSet", "set"), annotations=None, labels=None, **spec):
    made = b.running(name, node, cpu, labels={"app": name, **(labels or {})}, **spec)
    made["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    return b.with_metadata(made, ownerReferences=q.owned_by(*by), annotations=annotations or {})


def gang(*nodes, gpus=4, **spec):
    members = [g.bound(each, node) for each, node in zip(g.members(len(nodes), gpus), nodes, strict=True)]
    members = [
        b.with_metadata(each, ownerReferences=q.owned_by("ReplicaSet", "g"), labels={"app": "g"}) for each in members
    ]
    return [g.pod_group(len(nodes), **spec), *members]


def job(size=1, **spec):
    return b.with_spec(q.job("j", size, {}), **spec)


def kueue(spot=4, **spec):
    flavors = [{"name": name, "resources": [{"name": "cpu", "nominalQuota": spot}]} for name in ("a", "b")]
    spec |= {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}
    queue = b.document(q.KUEUE, "ClusterQueue", "team", spec=spec)
    marks = {"moorage.dev/queue": "team", "moorage.dev/flavors": "cpu=a"}
    pod = owned(cpu="2", labels={"kueue.x-k8s.io/queue-name": "team"}, annotations=marks)
    return [*(q.flavor(name, {b.ZONE: name}) for name in "ab"), queue, q.local_queue("team", "team"), pod]


def local_volume(node):
    where = {"matchExpressions": [{"key": b.HOSTNAME, "operator": "In", "values": [node]}]}
    return b.with_spec(b.volume("v"), nodeAffinity={"required": {"nodeSelectorTerms": [where]}})


class Stage:
    def __init__(self, objects):
        self.engine = configured_world(moorage.load(objects=objects)).engine
        self.scene = Scene(self.engine.cluster, self.engine.profile_for)

    def pod(self, name):
        return self.engine.pods[f"default/{name}"]

    def why_stays(self, name="p"):
        return self.scene.why_stays(self.pod(name))

    def fault(self, **targets):
        """Empty if the moves can be made, in this order. It must leave everything as it was."""
        moves = [Move(pod := self.pod(name.replace("_", "-")), pod.node, to) for name, to in targets.items()]
        before = self._state()
        fault = confirm(self.scene, moves)
        assert self._state() == before
        return fault.reason if fault else ""

    def _state(self):
        names = self.engine.cluster.device_names
        return [(pod.node, pod.traits, names(pod), pod.work and pod.work.usage) for pod in self.engine.pods.values()]


STAYS = {
    "no controller": ([b.running("p", "a0")], "has no controller"),
    "a daemon": ([owned(by=("DaemonSet", "d"))], "belongs to its node"),
    "a template that names the node": (
        [b.workload("ReplicaSet", "p", nodeName="a0"), owned(by=("ReplicaSet", "p"))],
        "whose template names its node",
    ),
    "a Deployment that names the node": (
        [b.deployment("d", 0, nodeName="a0"), owned(by=("ReplicaSet", "d-x"), labels={"pod-template-hash": "x"})],
        "Deployment d, whose template names its node",
    ),
    "an owner that runs once": ([owned(by=("Workflow", "w"))], "would fail without it"),
    "Ray's head": ([owned(labels={"ray.io/node-type": "head"})], "head of a Ray cluster"),
    "Karpenter's mark": ([owned(annotations={KARPENTER: "true"})], f"is marked {KARPENTER}"),
    "the autoscaler's mark": ([owned(annotations={SAFE: "false"})], f"is marked {SAFE}"),
    "Volcano's label": ([owned(labels={"volcano.sh/preemptable": "false"})], "is marked volcano.sh/preemptable"),
    "a refusal beside consent": ([owned(annotations={SAFE: "true", KARPENTER: "true"})], "is marked"),
    "an emptyDir": ([owned(volumes=SCRATCH)], "has local data in its emptyDir tmp"),
    "a hostPath": ([owned(volumes=[{"name": "d", "hostPath": {"path": "/d"}}])], "has local data in its hostPath d"),
    "a local volume": ([owned(claims=["c"]), b.claim("c", volume="v"), local_volume("a0")], "no other node can reach"),
    "a volume that another has attached": (
        [owned(claims=["c"]), owned("o", claims=["c"]), b.claim("c", volume="v"), b.volume("v")],
        "shares the claim default/c with o",
    ),
    "a marked node": (
        [b.with_metadata(b.node("k"), annotations={KARPENTER: "true"}), owned(node="k")],
        f"is on a node that is marked {KARPENTER}",
    ),
    "a spent budget": ([owned(), b.budget("p", 0)], "default/p, which allows no eviction"),
    "two budgets": ([owned(), b.budget("p", 1), b.with_metadata(b.budget("p", 1), name="o")], "has several"),
    "a Job without retries": ([job(backoffLimit=0), owned(by=("Job", "j"))], "would fail after an eviction"),
    "a stopped queue": (kueue(stopPolicy="Hold"), "would not be admitted again"),
    "a queue over its quota": (kueue(spot=1), "has no quota left"),
}
IGNORED = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
MOVES = {
    "a replica": [owned()],
    "shared memory": [owned(volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}])],
    "data that is safe to lose": [owned(volumes=SCRATCH, annotations={SAFE: "true"})],
    "a volume that is safe to lose": [owned(volumes=SCRATCH, annotations={f"{SAFE}-local-volumes": "x,tmp"})],
    "a mark that says no": [owned(annotations={KARPENTER: "false"})],
    "a zonal volume": [owned(claims=["c"]), b.claim("c", volume="v"), b.volume("v", zone="a")],
    "a budget with room": [owned(), b.budget("p", 1)],
    "a Job that ignores it": [job(backoffLimit=0, podFailurePolicy=IGNORED), owned(by=("Job", "j"))],
    "a queue that is just full": kueue(spot=2),
}


def snapshot_of(objects):
    return snapshot(moorage.load(objects=objects)._manifests)["items"]


@pytest.mark.parametrize("read", [list, snapshot_of])
@pytest.mark.parametrize(("objects", "reason"), STAYS.values(), ids=STAYS)
def test_a_pod_stays_for(objects, reason, read):
    stage = Stage(read([*NODES, *objects]))

    assert reason in stage.why_stays()
    assert reason in stage.fault(p="a1")


@pytest.mark.parametrize("read", [list, snapshot_of])
@pytest.mark.parametrize("objects", MOVES.values(), ids=MOVES)
def test_a_pod_moves_with(objects, read):
    assert Stage(read([*NODES, *objects])).fault(p="a1") == ""


def test_a_mark_counts_that_is_added_to_a_running_pod():
    stage = Stage([*NODES, owned()])

    stage.engine.handle(Upserted(b.typed(owned(annotations={KARPENTER: "true"}))))

    assert KARPENTER in stage.why_stays()


def test_only_as_many_of_a_jobs_pods_move_as_it_survives():
    pods = [owned(f"p{n}", by=("Job", "j")) for n in range(3)]
    stage = Stage([*NODES, job(3, backoffLimit=3) | {"status": {"failed": 1}}, *pods])

    assert [bool(stage.why_stays(f"p{n}")) for n in range(3)] == [False, False, True]


def test_each_move_needs_room_at_its_turn():
    stage = Stage([*NODES, owned(cpu="3"), owned("o", "a1", "3")])

    assert stage.fault(o="b0", p="a1") == ""
    assert stage.fault(p="a1", o="b0") == "Insufficient cpu"


def test_a_budget_is_full_again_after_each_turn():
    stage = Stage([*NODES, owned(), owned("o", labels={"app": "p"}), b.budget("p", 1)])

    assert stage.fault(p="a1", o="a1") == ""


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([owned(), owned("o", "b0", affinity=b.repelled_by(b.term("p")))], "anti-affinity"),
        (MOVES["a zonal volume"], "node affinity"),
        (kueue(), "node affinity/selector"),
    ],
    ids=["another's anti-affinity", "its volume's zone", "its flavor"],
)
def test_a_target_is_ruled_out_by(objects, reason):
    assert reason in Stage([*NODES, *objects]).fault(p="b0")


def test_devices_are_given_up_and_taken():
    def user(name, node, *indices):
        return nvidia.holding(owned(name, node, **nvidia.from_template()), *indices)

    slices = [nvidia.gpus(name, 2) for name in ("a0", "a1", "b0")]
    users = [*user("p", "a0", 0, 1), *user("o", "a1", 1), *user("r", "b0", 0)]
    stage = Stage([*NODES, *nvidia.classes(), nvidia.template(), *slices, *users])

    assert stage.fault(p="a1") == "cannot allocate all claims"
    assert stage.fault(o="b0", p="a1", r="a0") == ""
    assert stage.scene.gpus(stage.pod("p")) == 2


@pytest.mark.parametrize("mode", ["hard", "soft"])
def test_a_gang_moves_whole_and_keeps_its_tier(mode):
    topology = {"mode": mode, "highestTierAllowed": 1}
    stage = Stage([*g.racks({"a/r1": 2, "a/r2": 2}), *gang("a-r1-0", "a-r1-1", networkTopology=topology)])

    assert stage.fault(g_0="a-r2-0", g_1="a-r2-1") == ""
    assert stage.fault(g_0="a-r1-1", g_1="a-r1-1") == ""
    assert stage.fault(g_0="a-r1-1") == "its gang moves whole or not at all"
    assert stage.fault(g_0="a-r1-0", g_1="a-r2-1") == "its gang must stay within one rack"


def test_a_gang_stays_if_a_member_does_or_its_budget_is_too_small():
    nodes, (group, first, second) = g.racks({"a/r1": 2}), gang("a-r1-0", "a-r1-1")

    assert "lets 1 of 2 go" in Stage([*nodes, group, first, second, b.budget("g", 1)]).why_stays("g-0")
    assert "in a gang with g-1" in Stage([*nodes, group, first, b.with_spec(second, volumes=SCRATCH)]).why_stays("g-0")
    assert "runs only in part" in Stage([*nodes, group, first]).why_stays("g-0")


def test_lost_work_grows_with_run_time_and_size():
    def started(pod, hour):
        return pod | {"status": pod["status"] | {"startTime": f"2026-01-01T{hour:02}:00:00Z"}}

    pods = [started(owned("new"), 9), started(owned("old"), 1), started(owned("gpu", resources={b.GPU: 1}), 1)]
    stage = Stage([*NODES, *pods])

    new, old, gpu = (stage.scene.loss(stage.pod(name)) for name in ("new", "old", "gpu"))
    assert 0 < new < old < gpu
