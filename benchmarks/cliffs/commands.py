"""Inputs for the command line. Each is described at scale 1, a usual size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.cliffs import objects as o
from benchmarks.workloads import ZONE, Object

_DRAIN, _RESILIENCE = ("plan", "--drain", "third=0"), ("resilience", "--by", "node")


class Command(NamedTuple):
    objects: Sequence[Object]
    arguments: Sequence[str] = ("plan",)


COMMANDS: dict[str, Callable[[int], Command]] = {}


def _listed(make: Callable[[int], Command]) -> Callable[[int], Command]:
    COMMANDS[make.__name__.replace("_", "-")] = make
    return make


# Preemption


@_listed
def preempt_budgets(scale: int) -> Command:
    """10 urgent pods on a full cluster where no budget allows a disruption."""
    hosts = 200 * scale
    urgent = (o.pod(f"u{number}", "u", cpu="2", priority=o.URGENT) for number in range(10 * scale))
    return Command([*o.nodes(hosts), *o.occupants(hosts, 8, "2"), *o.occupants_budgets(hosts, 8, allowed=0), *urgent])


@_listed
def preempt_big_gang(scale: int) -> Command:
    """One urgent pod, where a gang fills every node under a budget that allows nothing."""
    hosts = 100 * scale
    members = (o.pod(f"g-{host}", "g", host, group="g", gpus=8) for host in range(hosts))
    gang = [o.pod_group("g", hosts), o.budget("g", hosts, allowed=0), *members]
    return Command([*o.gpu_nodes(hosts), *gang, o.pod("u", "u", gpus=1, priority=o.URGENT)])


@_listed
def gang_preempt_gang(scale: int) -> Command:
    """5 urgent pods, where one gang of one-GPU pods fills the cluster."""
    hosts = 50 * scale
    members = (o.pod(f"g-{rank}", "g", rank // 8, group="g", gpus=1) for rank in range(8 * hosts))
    urgent = (o.pod(f"u{number}", "u", gpus=8, priority=o.URGENT) for number in range(5))
    return Command([*o.gpu_nodes(hosts), o.pod_group("g", 8 * hosts), *members, *urgent])


# Drains, roll-outs and losses


@_listed
def drain_full(scale: int) -> Command:
    """A third of the nodes, whose pods have disks and do not all fit elsewhere. One large application has a budget."""
    hosts = 200 * scale
    web = (o.pod(f"web-{host}", "web", host, cpu="10m") for host in range(hosts))
    return Command([*o.nodes_with_disks(hosts, 3, cpu="5"), *web, o.budget("web", hosts)], _DRAIN)


def _rollout(scale: int) -> list[Object]:
    hosts, replicas = 200 * scale, 1000 * scale
    old = [o.pod(f"web-{number}", "web-5d8f", number % hosts) for number in range(replicas)]
    for pod in old:
        pod["metadata"]["labels"] = {"app": "web", "pod-template-hash": "5d8f"}
    one_by_one = {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    return [*o.nodes(hosts), *old, o.workload("Deployment", "web", replicas, one_by_one, image="app:2")]


@_listed
def rollout_pending(scale: int) -> Command:
    """1,000 replicas roll one at a time, while 20 applications wait for nodes larger than any."""
    waiting = (o.pod(f"w{number}", f"w{number}", cpu=f"{20_000 + number}m") for number in range(20 * scale))
    return Command([*_rollout(scale), *waiting])


@_listed
def rollout_gangs(scale: int) -> Command:
    """1,000 replicas roll one at a time, while 2 gangs wait for GPUs that the cluster lacks."""
    return Command([*_rollout(scale), *o.rack_gangs(2 * scale)])


@_listed
def resilience_disks(scale: int) -> Command:
    """Each of 100 full nodes is lost, with 3 pods that have disks."""
    return Command(o.nodes_with_disks(100 * scale, 3, cpu="5"), _RESILIENCE)


@_listed
def resilience_full(scale: int) -> Command:
    """Each of 100 full nodes is lost, with 10 pods."""
    return Command([*o.nodes(100 * scale), *o.occupants(100 * scale, 10, "1500m")], _RESILIENCE)


@_listed
def resilience_gangs(scale: int) -> Command:
    """Each of 100 nodes is lost, where gangs of 8 fill four fifths of them."""
    objects = o.gpu_nodes(100 * scale)
    for number in range(10 * scale):
        name = f"g{number}"
        members = (o.pod(f"{name}-{rank}", name, 10 * number + rank, group=name, gpus=8) for rank in range(8))
        objects += [o.pod_group(name, 8, tier=1), *members]
    return Command(objects, _RESILIENCE)


# Gangs


@_listed
def gang_claims(scale: int) -> Command:
    """A gang of 50 whole nodes within a zone, whose members each have a claim."""
    members = (each for rank in range(50 * scale) for each in o.pod_with_claim(f"g-{rank}", "g", group="g", gpus=8))
    return Command([o.storage_class(), *o.gpu_nodes(200 * scale), o.pod_group("g", 50 * scale, tier=2), *members])


@_listed
def gang_spread_short(scale: int) -> Command:
    """A gang of 90 cannot be spread over the zones, because one is nearly full."""
    hosts = 200 * scale
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": o.selecting("g")}
    busy = (o.pod(f"b{host}", "b", host, gpus=8) for host in range(hosts) if o.zone_of(host) == "z0" and host % 5)
    return Command([*o.gpu_nodes(hosts), *busy, *o.gang("g", 90 * scale, topologySpreadConstraints=[rule])])


@_listed
def gangs_full(scale: int) -> Command:
    """50 gangs of 8 whole nodes, of which 20 fit."""
    return Command([*o.gpu_nodes(200 * scale), *o.rack_gangs(50 * scale)])


@_listed
def gangs_full_apart(scale: int) -> Command:
    """As gangs-full, but the members of each gang repel each other."""
    names = (f"g{number}" for number in range(50 * scale))
    gangs = (each for name in names for each in o.gang(name, 8, tier=1, affinity=o.apart(o.selecting(name))))
    return Command([*o.gpu_nodes(200 * scale), *gangs])


@_listed
def lws_exclusive(scale: int) -> Command:
    """A LeaderWorkerSet wants a rack for each of 15 groups, and there are 10 racks."""
    exclusive = {"leaderworkerset.sigs.k8s.io/exclusive-topology": o.RACK}
    groups = o.with_metadata(o.leader_worker_set("llm", 4, gpus=8, replicas=15 * scale), annotations=exclusive)
    return Command([*o.gpu_nodes(200 * scale), groups])


# Volumes


def _on_local_volumes(scale: int, sizes: Sequence[int]) -> Command:
    def stateful_set(number: int) -> Object:
        claims = [{"metadata": {"name": "data"}, "spec": o.claim_spec(sizes[number % len(sizes)])}]
        return o.workload("StatefulSet", f"s{number}", 3, {"volumeClaimTemplates": claims})

    return Command([*o.nodes_with_local_volumes(200 * scale), *map(stateful_set, range(200 * scale))])


@_listed
def local_pv(scale: int) -> Command:
    """200 StatefulSets of 3 on local volumes."""
    return _on_local_volumes(scale, [10])


@_listed
def local_pv_sizes(scale: int) -> Command:
    """As local-pv, but they ask for 100 different sizes."""
    return _on_local_volumes(scale, range(1, 101))


# Selectors


@_listed
def selectors(scale: int) -> Command:
    """500 Deployments of 3, each with an anti-affinity of its own."""
    names = (f"d{number}" for number in range(500 * scale))
    deployments = (o.workload("Deployment", name, 3, affinity=o.apart(o.selecting(name))) for name in names)
    return Command([*o.nodes(200 * scale), *deployments])


@_listed
def selectors_not_in(scale: int) -> Command:
    """100 tenants of 5 pods, each of which keeps the others off its nodes."""

    def tenant(name: str) -> Object:
        others = [{"key": "app", "operator": "Exists"}, {"key": "app", "operator": "NotIn", "values": [name]}]
        return o.workload("Deployment", name, 5, affinity=o.apart({"matchExpressions": others}))

    return Command([*o.nodes(500 * scale), *(tenant(f"d{number}") for number in range(100 * scale))])


# What else a cluster has many of. Each grows with the nodes and the pods that use it.


@_listed
def dump_json(scale: int) -> Command:
    """2,000 pods run, and none waits."""
    return Command([*o.nodes(200 * scale), *o.occupants(200 * scale, 10, "500m")])


def _in_own_namespace(name: str, **spec: Any) -> list[Object]:
    return [o.namespace(name), o.workload("Deployment", "web", 5, namespace=name, **spec)]


@_listed
def namespaces(scale: int) -> Command:
    """200 namespaces, each with a Deployment that selects its own by label for an anti-affinity."""
    objects = o.nodes(200 * scale)
    for name in (f"t{number}" for number in range(200 * scale)):
        rule = o.apart(o.selecting("web"), namespaceSelector={"matchLabels": {"tenant": name}})
        objects += _in_own_namespace(name, affinity=rule)
    return Command(objects)


@_listed
def quotas(scale: int) -> Command:
    """200 namespaces, each with a LimitRange and a quota that refuses the last of 5 replicas."""
    objects = o.nodes(200 * scale)
    for name in (f"t{number}" for number in range(200 * scale)):
        limits = {"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}
        objects += [
            *_in_own_namespace(name),
            o.manifest("v1", "ResourceQuota", "quota", name, spec={"hard": {"requests.cpu": "2"}}),
            o.manifest("v1", "LimitRange", "limits", name, spec=limits),
        ]
    return Command(objects)


@_listed
def services(scale: int) -> Command:
    """300 Deployments of 3 in one namespace, each with a Service."""
    objects = o.nodes(200 * scale)
    for name in (f"d{number}" for number in range(300 * scale)):
        objects += [o.service(name), o.workload("Deployment", name, 3)]
    return Command(objects)


@_listed
def budgets(scale: int) -> Command:
    """A third of the nodes are drained, under 200 budgets."""
    hosts = 200 * scale
    return Command([*o.nodes(hosts), *o.occupants(hosts, 10, "500m"), *o.occupants_budgets(hosts, 10, 1)], _DRAIN)


@_listed
def priority_classes(scale: int) -> Command:
    """A full cluster has pods of 50 priorities, and one more of each comes."""
    hosts, count = 200 * scale, 50 * scale
    objects = o.nodes(hosts)
    objects += (
        o.occupant(host, slot, cpu="4", priority=(4 * host + slot) % count)
        for host in range(hosts)
        for slot in range(4)
    )
    for value in range(count):
        name = f"class-{value}"
        objects.append(o.manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
        objects.append(o.workload("Deployment", name, 1, cpu="4", priorityClassName=name))
    return Command(objects)


@_listed
def taints(scale: int) -> Command:
    """100 teams each have 2 tainted nodes, and a Deployment of 10 that tolerates them."""
    teams = [{"key": "team", "value": f"t{number}", "effect": "NoSchedule"} for number in range(100 * scale)]
    hosts = (o.node(host) | {"spec": {"taints": [teams[host // 2]]}} for host in range(200 * scale))
    return Command([*hosts, *(o.workload("Deployment", each["value"], 10, tolerations=[each]) for each in teams)])


@_listed
def images(scale: int) -> Command:
    """300 Deployments of 3 each have an image, and every node has pulled 50 of those."""
    names = [f"example.com/d{number}:1" for number in range(300 * scale)]
    hosts = (
        o.node(host, images=o.pulled(*(names[(7 * host + each) % len(names)] for each in range(50))))
        for host in range(200 * scale)
    )
    return Command([*hosts, *(o.workload("Deployment", f"d{at}", 3, image=name) for at, name in enumerate(names))])


@_listed
def daemon_sets(scale: int) -> Command:
    """5 DaemonSets run on every node, and each of 10 racks has 5 more."""

    def daemon_set(name: str, **spec: Any) -> Object:
        made = o.workload("DaemonSet", name, 0, **spec)
        del made["spec"]["replicas"]
        return made

    everywhere = (daemon_set(f"all-{number}") for number in range(5))
    by_rack = (daemon_set(f"d{number}", nodeSelector={o.RACK: f"r{number // 5}"}) for number in range(50 * scale))
    return Command([*o.nodes(200 * scale), *everywhere, *by_rack])


@_listed
def label_keys(scale: int) -> Command:
    """100 pools of 2 nodes each have a label key of their own, by which a Deployment of 10 selects them."""
    pools = [{f"example.com/pool-{number}": "yes"} for number in range(100 * scale)]
    hosts = (o.node(host, labels=pools[host // 2]) for host in range(200 * scale))
    return Command(
        [*hosts, *(o.workload("Deployment", f"d{at}", 10, nodeSelector=pool) for at, pool in enumerate(pools))]
    )
