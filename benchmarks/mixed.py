"""A cluster as many teams would fill it. `python -m benchmarks.mixed NODES PODS FILE` writes one as JSON."""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks import full_size
from benchmarks.workloads import HOST, ZONE, Object, Workload, constraints

POOL = "example.com/pool"
_ZONES, _MOST_DEPLOYMENTS, _DEPLOYMENTS_IN_A_NAMESPACE, _IMAGES_ON_A_NODE = 3, 5000, 10, 30
_POOLS = ["batch", "memory", "memory", "memory", *["general"] * 16]
FEWEST_NODES = _ZONES * len(_POOLS)
_RULES = {
    "none": 40,
    "spread": 15,
    "preferred-anti-affinity": 15,
    "anti-affinity": 10,
    "near-another": 5,
    "memory": 8,
    "batch": 5,
    "host-port": 2,
}
_SIDECAR = "example.com/mesh/proxy:1.27"


def generate(
    node_count: int, pod_count: int, *, running: bool = False, most_deployments: int = _MOST_DEPLOYMENTS
) -> Workload:
    """With `running`, the pods are dealt to nodes that suit them, and one more Deployment of two is pending."""
    rng = Random(0)
    count = max(1, min(most_deployments, pod_count * 2 // 5))
    weights = [min(rng.paretovariate(1.2), 50) for _ in range(count)]
    extra = Counter(rng.choices(range(count), weights, k=pod_count - count))
    sizes = [1 + extra[number] for number in range(count)] + [2] * running
    images = [full_size.image(_image(number)) for number in range(count)]
    nodes = [_node(number, rng, images) for number in range(node_count)]
    turns = {pool: _in_turn(nodes, pool) for pool in set(_POOLS)}
    others = [_namespace(number) for number in range(0, len(sizes), _DEPLOYMENTS_IN_A_NAMESPACE)]
    placed: list[Object] = []
    pending: list[Object] = []
    for number, replicas in enumerate(sizes):
        (rule,) = rng.choices(list(_RULES), list(_RULES.values()))
        if rule in ("anti-affinity", "host-port") and replicas > node_count // 2:
            rule = "preferred-anti-affinity"
        deployment, replica_set, service = _application(number, replicas, rule, rng)
        others += [deployment, replica_set, service]
        if running and number < count:
            placed += full_size.pods_of(
                replica_set, list(itertools.islice(turns.get(rule, turns["general"]), replicas))
            )
        else:
            pending += full_size.pods_of(replica_set, [None] * replicas)
    return Workload(nodes, pending, others, placed)


def _in_turn(nodes: list[Object], pool: str) -> Iterator[str]:
    """Any run of these is spread evenly over the zones."""
    names = [node["metadata"]["name"] for node in nodes if node["metadata"]["labels"][POOL] == pool]
    return itertools.cycle(names[: len(names) - len(names) % _ZONES])


def _node(number: int, rng: Random, images: list[Object]) -> Object:
    pool, cpus = _POOLS[number // _ZONES % len(_POOLS)], rng.choice([48, 64, 96])
    labels = {ZONE: f"zone-{number % _ZONES}", POOL: pool, "node.kubernetes.io/instance-type": f"{pool}-{cpus}"}
    # Kubelets of one instance type report slightly different amounts of memory.
    mib = cpus * (8192 if pool == "memory" else 4096) - 2000 - rng.randrange(8)
    capacity = {"cpu": f"{cpus * 1000 - 200}m", "memory": f"{mib}Mi", "ephemeral-storage": "200Gi"}
    taints = [{"key": POOL, "value": pool, "effect": "NoSchedule"}] if pool == "batch" else []
    pulled = [full_size.image(_SIDECAR), *rng.sample(images, min(len(images), _IMAGES_ON_A_NODE))]
    return full_size.full_node(number, labels, capacity, taints, pulled)


def _team(number: int) -> str:
    return f"team-{number // _DEPLOYMENTS_IN_A_NAMESPACE}"


def _image(number: int) -> str:
    return f"example.com/{_team(number)}/app-{number}:1.{number % 40}"


def _namespace(number: int) -> Object:
    return full_size.stored(
        "v1", "Namespace", {"name": _team(number), "labels": {"kubernetes.io/metadata.name": _team(number)}}
    )


def _application(number: int, replicas: int, rule: str, rng: Random) -> tuple[Object, Object, Object]:
    app = f"app-{number}"
    labels = {"app": app, "team": _team(number), "tier": rng.choice(["web", "api", "worker"])}
    requests = {"cpu": f"{rng.randrange(1, 21) * 50}m", "memory": f"{rng.randrange(1, 33) * 64}Mi"}
    port = {"containerPort": 8080} | ({"hostPort": 10_000 + number} if rule == "host-port" else {})
    containers = [full_size.container("main", _image(number), requests, port)]
    if rng.random() < 0.3:
        containers += [
            full_size.container("proxy", _SIDECAR, {"cpu": "100m", "memory": "128Mi"}, {"containerPort": 81})
        ]
    spec = {
        "containers": containers,
        "volumes": [{"name": "settings", "configMap": {"name": app, "defaultMode": 420}}],
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "securityContext": {"runAsNonRoot": True},
        **_placement(rule, number),
    }
    metadata = {"name": app, "namespace": _team(number), "labels": labels}
    scraping = {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}

    def controlling(extra: Object) -> Object:
        template = {"metadata": {"labels": labels | extra, "annotations": scraping}, "spec": spec}
        return {"replicas": replicas, "selector": {"matchLabels": {"app": app} | extra}, "template": template}

    status = {"replicas": replicas, "observedGeneration": 1}
    deployment = full_size.stored("apps/v1", "Deployment", metadata, spec=controlling({}), status=status)
    revision = full_size.digest(app, 10)
    hashed = {"pod-template-hash": revision}
    owned = {"name": f"{app}-{revision}", "labels": labels | hashed, "ownerReferences": full_size.owned_by(deployment)}
    replica_set = full_size.stored("apps/v1", "ReplicaSet", metadata | owned, spec=controlling(hashed), status=status)
    serving = {"selector": {"app": app}, "clusterIP": full_size.address(96, number), "ports": [{"port": 8080}]}
    return deployment, replica_set, full_size.stored("v1", "Service", metadata, spec=serving)


def _placement(rule: str, number: int) -> Object:
    def preferring(kind: str, key: str, app: int) -> Object:
        term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": f"app-{app}"}}}
        preferred = [{"weight": 100, "podAffinityTerm": term}]
        return {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}}

    match rule:
        case "preferred-anti-affinity":
            return preferring("podAntiAffinity", HOST, number)
        case "near-another":
            return preferring("podAffinity", ZONE, number - number % _DEPLOYMENTS_IN_A_NAMESPACE)
        case "memory":
            terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": POOL, "operator": "In", "values": [rule]}]}]}
            return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}
        case "batch":
            return {"nodeSelector": {POOL: rule}, "tolerations": [{"key": POOL, "value": rule, "effect": "NoSchedule"}]}
    return constraints(rule, f"app-{number}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mixed", description=__doc__)
    parser.add_argument("nodes", type=int, metavar="NODES")
    parser.add_argument("pods", type=int, metavar="PODS")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--running", action="store_true", help="the pods are on nodes already, and two more wait")
    args = parser.parse_args()
    if args.nodes < FEWEST_NODES or args.pods < 1:
        parser.error(f"NODES must be at least {FEWEST_NODES}, and PODS at least 1")
    generate(args.nodes, args.pods, running=args.running).write(args.file)


if __name__ == "__main__":
    main()
