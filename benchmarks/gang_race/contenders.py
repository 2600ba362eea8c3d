"""How each contender is told of the network and of a gang, and its best configuration.

No contender has a rate limit or a leader election, and none has a webhook in its way: objects are written as the
webhooks would leave them.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from subprocess import Popen

from benchmarks import live
from benchmarks.audit import amounts
from benchmarks.command import moorage_command
from benchmarks.gang_race.model import LEVELS, POOL, Gang
from benchmarks.workloads import GPU, HOST, Object
from moorage.sandbox.controlplane import ControlPlane
from tests.support import kueue, volcano
from tests.support.builders import document
from tests.support.cluster import Cluster
from tests.support.crds import VOLCANO_POD_GROUPS, install_crds

_POD_GROUP = "scheduling.volcano.sh/v1beta1", "PodGroup"
_HYPER_NODE = "topology.volcano.sh/v1alpha1", "HyperNode"
_KUEUE, _KUEUE_VERSION = "kueue.x-k8s.io/", "kueue.x-k8s.io/v1beta2"
_QUEUE = "race"
_UNLIMITED_QPS = 100_000


def create_all(cluster: Cluster, objects: Sequence[Object]) -> None:
    """Each run of one kind is complete before the next begins."""
    with ThreadPoolExecutor(8) as pool:
        for _, run in groupby(objects, lambda each: (each["kind"], each.get("spec", {}).get("tier"))):
            list(pool.map(cluster.create, run))


class Contender:
    program = ""
    """What it needs of MOORAGE_PEERS."""
    needs_job_controller = False
    passing_kinds: Sequence[str] = ()
    """Besides nodes and pods, what is deleted with a case."""

    def prepare(self, cluster: Cluster) -> None:
        """Install its CRDs and queues."""

    def network(self, nodes: list[Object], from_tier: int) -> list[Object]:
        """What it needs besides the nodes' labels, to tell this tier and the higher ones."""
        return []

    def express(self, gang: Gang) -> list[Object]:
        """Nothing if it has no way to say that the gang's pods belong in one domain."""
        raise NotImplementedError

    def express_all(self, gangs: Sequence[Gang]) -> list[Object]:
        """Pods first, so that a PodGroup is whole when it is first seen."""
        objects = (each for gang in gangs for each in self.express(gang))
        return sorted(objects, key=lambda each: each["kind"] != "Pod")

    def start(self, plane: ControlPlane) -> dict[str, Popen[bytes]]:
        """The processes that count, by the names of their logs."""
        raise NotImplementedError

    def refused(self, cluster: Cluster) -> set[str]:
        """The gangs for which it says that there is no room."""
        raise NotImplementedError


def _having(objects: list[Object], condition: str, status: str) -> set[str]:
    return {
        obj["metadata"]["name"]
        for obj in objects
        for each in obj.get("status", {}).get("conditions") or ()
        if (each["type"], each["status"]) == (condition, status)
    }


class _OnPodGroups(Contender):
    passing_kinds: Sequence[str] = ("/".join(_POD_GROUP),)
    tier_of_a_node = 0

    def express(self, gang: Gang) -> list[Object]:
        pods = [each for role in range(len(gang.roles)) for each in gang.pods(role)]
        total: Counter[str] = Counter()
        for each in pods:
            each["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": gang.name}
            total.update(amounts(each["spec"]["containers"][0]["resources"]["limits"]))
        spec = {
            "minMember": gang.size,
            # With the total, Volcano skips the domains that are too small without trying them.
            "minResources": {name: f"{amount}{'m' * (name == 'cpu')}" for name, amount in total.items()},
            "networkTopology": {
                "mode": "hard" if gang.is_hard else "soft",
                "highestTierAllowed": gang.highest_tier + self.tier_of_a_node,
            },
        }
        return [*pods, document(*_POD_GROUP, gang.name, "default", spec=spec)]

    def refused(self, cluster: Cluster) -> set[str]:
        return _having(cluster.list("/".join(_POD_GROUP)), "Unschedulable", "True")


class Moorage(_OnPodGroups):
    """With its defaults."""

    def prepare(self, cluster: Cluster) -> None:
        install_crds(cluster, VOLCANO_POD_GROUPS)

    def start(self, plane: ControlPlane) -> dict[str, Popen[bytes]]:
        return {"moorage": live.start(plane, "moorage", moorage_command())}


class Volcano(_OnPodGroups):
    """Only its scheduler runs, since PodGroups of plain pods need none of its controllers."""

    program = volcano.SCHEDULER.program
    passing_kinds = (*_OnPodGroups.passing_kinds, "/".join(_HYPER_NODE))
    tier_of_a_node = 1
    """To Volcano a node is no tier. Where a gang might fit on one, each node gets a HyperNode of its own."""

    def prepare(self, cluster: Cluster) -> None:
        volcano.SCHEDULER.install_crds(cluster.plane)

    def network(self, nodes: list[Object], from_tier: int) -> list[Object]:
        objects = []
        for tier in range(from_tier, len(LEVELS)):
            children = defaultdict(set)
            for labels in (each["metadata"]["labels"] for each in nodes):
                children[labels[LEVELS[tier]]].add(labels[LEVELS[tier - 1] if tier > from_tier else HOST])
            type_ = "HyperNode" if tier > from_tier else "Node"
            for name, names in children.items():
                members = [{"type": type_, "selector": {"exactMatch": {"name": each}}} for each in sorted(names)]
                spec = {"tier": tier + self.tier_of_a_node, "members": members}
                objects.append(document(*_HYPER_NODE, name, spec=spec))
        return objects

    def start(self, plane: ControlPlane) -> dict[str, Popen[bytes]]:
        # The actions and plugins for queues, fairness and backfill have nothing to decide here, and would only cost.
        # So would `nodeorder`, whose spreading also breaks up the room that a gang's larger pods need.
        plugins = [
            {"name": "gang"},
            {"name": "predicates"},
            {"name": "binpack", "arguments": {"binpack.resources": GPU}},
            {"name": "network-topology-aware", "arguments": {"weight": 10, "hypernode.binpack.resources": GPU}},
        ]
        flags = (
            "--scheduler-name=default-scheduler",
            "--schedule-period=100ms",  # By default it rests for a second between cycles.
            f"--kube-api-qps={_UNLIMITED_QPS}",
            f"--kube-api-burst={_UNLIMITED_QPS}",
        )
        configuration = {"actions": "allocate", "tiers": [{"plugins": plugins}]}
        return {self.program: volcano.start_scheduler(plane, configuration, *flags)}


def _kueues_topology(gang: Gang) -> dict[str, str]:
    """Kueue widens a preferred level step by step, so a soft gang does best to prefer one node."""
    if gang.is_hard:
        return {f"{_KUEUE}podset-required-topology": LEVELS[gang.highest_tier]}
    return {f"{_KUEUE}podset-preferred-topology": HOST}


def _indexed_job(gang: Gang, *, is_queued: bool) -> Object:
    metadata = {"labels": {"app": gang.name}, "annotations": _kueues_topology(gang)}
    spec = {
        "completionMode": "Indexed",
        "completions": gang.size,
        "parallelism": gang.size,
        "suspend": is_queued,
        "template": {"metadata": metadata, "spec": gang.pods(0)[0]["spec"]},
    }
    labels = {f"{_KUEUE}queue-name": _QUEUE} if is_queued else {}
    return document("batch/v1", "Job", gang.name, "default", labels, spec=spec)


class MoorageOnJobs(Moorage):
    """Kueue's pods are made during the race, after it admits their Job. This has Moorage wait for them likewise."""

    needs_job_controller = True

    def prepare(self, cluster: Cluster) -> None:
        pass

    def express(self, gang: Gang) -> list[Object]:
        return [_indexed_job(gang, is_queued=False)]


class _Kueue(Contender):
    """Topology-aware scheduling down to the host, in one queue whose quota is never short."""

    program = "kueue"
    framework = ""
    """The only integration that is on."""

    def prepare(self, cluster: Cluster) -> None:
        # As many workers as in the configuration that it ships with. The program's own default is one.
        workers = {"Job.batch": 5, "Pod": 5, "Workload.kueue.x-k8s.io": 10}
        peer = kueue.kueue(
            clientConnection={"qps": _UNLIMITED_QPS, "burst": _UNLIMITED_QPS},
            controller={"groupKindConcurrency": workers},
            integrations={"frameworks": [self.framework]},
        )
        peer.install_crds(cluster.plane)
        # At its usual level it logs several lines for each pod.
        self._command = [peer.folder() / self.program, *peer.configure(cluster.plane), "--zap-log-level=error"]
        levels = [{"nodeLabel": label} for label in reversed(LEVELS)]
        quotas = [{"name": name, "nominalQuota": "1P"} for name in ("cpu", "memory", GPU)]
        group = {"coveredResources": ["cpu", "memory", GPU], "flavors": [{"name": _QUEUE, "resources": quotas}]}
        for kind, namespace, spec in (
            ("Topology", None, {"levels": levels}),
            ("ResourceFlavor", None, {"topologyName": _QUEUE, "nodeLabels": POOL}),
            ("ClusterQueue", None, {"namespaceSelector": {}, "resourceGroups": [group]}),
            ("LocalQueue", "default", {"clusterQueue": _QUEUE}),
        ):
            cluster.create(document(_KUEUE_VERSION, kind, _QUEUE, namespace, spec=spec))

    def start(self, plane: ControlPlane) -> dict[str, Popen[bytes]]:
        flag, env = f"--kubeconfig={plane.kubeconfig}", {"HOME": str(plane.folder)}
        started = plane.spawn(self.program, *self._command, flag, env=env)
        return {self.program: started, "kube-scheduler": plane.start_scheduler()}


class KueueOnJobs(_Kueue):
    """A Job is its cheapest gang: it reconciles one object, where a pod group has it reconcile every pod."""

    framework, needs_job_controller = "batch/job", True

    def express(self, gang: Gang) -> list[Object]:
        return [_indexed_job(gang, is_queued=True)]


class KueueOnPods(_Kueue):
    """A pod group can have pods of several sizes. Kueue keeps two sizes together if one is a lone leader."""

    framework, passing_kinds = "pod", (f"{_KUEUE_VERSION}/Workload",)

    def express(self, gang: Gang) -> list[Object]:
        has_leader = len(gang.roles) == 2 and any(role.count == 1 for role in gang.roles)
        if len(gang.roles) > 1 and not has_leader:
            return []
        labels = {f"{_KUEUE}managed": "true", f"{_KUEUE}queue-name": _QUEUE, f"{_KUEUE}pod-group-name": gang.name}
        annotations = _kueues_topology(gang) | {f"{_KUEUE}pod-group-total-count": str(gang.size)}
        annotations |= {f"{_KUEUE}podset-group-name": gang.name} if has_leader else {}
        pods = []
        for role in range(len(gang.roles)):
            for each in gang.pods(role):
                each["metadata"]["labels"] |= labels
                each["metadata"]["annotations"] = annotations | {f"{_KUEUE}role-hash": f"role-{role}"}
                each["spec"]["schedulingGates"] = [{"name": f"{_KUEUE}{gate}"} for gate in ("admission", "topology")]
                pods.append(each)
        return pods

    def refused(self, cluster: Cluster) -> set[str]:
        return _having(cluster.list(f"{_KUEUE_VERSION}/Workload"), "QuotaReserved", "False")


FOR_SPEED = {"moorage": Moorage(), "volcano": Volcano(), "moorage-jobs": MoorageOnJobs(), "kueue": KueueOnJobs()}
FOR_TIERS = {"moorage": Moorage(), "volcano": Volcano(), "kueue": KueueOnPods()}
