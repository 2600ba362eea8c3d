"""What the soak demands, worked out from the API server's objects with no code of Moorage's.

Each check returns its complaints. They know only the rules that `churn` uses.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from benchmarks.audit import amounts
from benchmarks.soak.probe import BLOCKS, RESIDENT
from benchmarks.workloads import Object

RACK = "topology.kubernetes.io/rack"
VOLCANO_GROUP, COSCHEDULING_GROUP = "scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group"
GANG_SIZE = "soak.moorage.dev/gang-size"
_SLACK, _SLACK_OF = 50, {RESIDENT: 5 * 1024, BLOCKS: 1000}


def growth(samples: Sequence[Mapping[str, int]]) -> list[str]:
    """A figure grows if, by more than its slack, the last third's median is above all of the first third."""
    third, complaints = len(samples) // 3, []
    for name in sorted({name for sample in samples for name in sample}):
        series = [sample.get(name, 0) for sample in samples]
        early, late = max(series[:third]), median(series[-third:])
        if late > early + _SLACK_OF.get(name, _SLACK):
            complaints.append(f"memory grows: {name}, from at most {early} to {late:.0f}")
    return complaints


def overfilled(node: Object, pods: Iterable[Object]) -> list[str]:
    """`pods` are those on the node."""
    return [f"node {_name(node)} is overfilled with {resource}" for resource in -_free(node, pods)]


def left_waiting(nodes: Sequence[Object], pods: Sequence[Object]) -> list[str]:
    """The pending pods and gangs that fit without preemption."""
    on, complaints = _by_node(pods), []
    for pod in pods:
        if not _node(pod) and not _gang(pod) and any(_room(pod, node, on[_name(node)]) for node in nodes):
            complaints.append(f"pod {key_of(pod)} fits, and is not bound")
    for gang, members in _by_gang(pods).items():
        pending = [pod for pod in members if not _node(pod)]
        if not pending or len(members) < int(pending[0]["metadata"]["annotations"][GANG_SIZE]):
            continue
        # Only Volcano's gangs are confined, each to one rack.
        label = RACK if VOLCANO_GROUP in pending[0]["metadata"]["annotations"] else ""
        room, begun, hosts = Counter[str](), set(), {_node(pod) for pod in members if not _has_succeeded(pod)}
        for node in nodes:
            domain = node["metadata"]["labels"].get(label, "")
            room[domain] += _room(pending[0], node, on[_name(node)])
            begun |= {domain} if _name(node) in hosts else set()
        if any(room[domain] >= len(pending) for domain in begun or room):
            complaints.append(f"gang {gang} fits, and is not bound")
    return complaints


def expected_cache(nodes: Sequence[Object], pods: Sequence[Object]) -> Object:
    on = _by_node(pods)
    return {
        "nodes": {_name(node): node["metadata"]["labels"] for node in nodes},
        "pods": {key_of(pod): _node(pod) for pod in pods if not _has_succeeded(pod)},
        "requested": {_name(node): dict(sum(map(_requests, on[_name(node)]), Counter())) for node in nodes},
        "gangs": {gang: sorted(map(key_of, members)) for gang, members in _by_gang(pods).items()},
        "queued": {key_of(pod): True for pod in pods if not _node(pod)},
        "assumed": {},
        "holds": {},
    }


def differences(cache: Object, expected: Object) -> list[str]:
    return [
        f"{part}: for {key} the cache has {cache[part].get(key)!r}, and the listing {wanted.get(key)!r}"
        for part, wanted in expected.items()
        for key in sorted(cache[part].keys() | wanted.keys())
        if cache[part].get(key) != wanted.get(key)
    ]


def key_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{_name(pod)}"


def _room(pod: Object, node: Object, neighbours: Sequence[Object]) -> int:
    """How many copies of the pod the node takes."""
    spec = pod["spec"]
    is_selected = spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
    if not is_selected or node["spec"].get("unschedulable"):
        return 0
    free = _free(node, neighbours)
    copies = min(free[resource] // amount for resource, amount in _requests(pod).items())
    if "podAntiAffinity" in spec.get("affinity", {}) or "ports" in spec["containers"][0]:
        app = pod["metadata"]["labels"]["app"]
        return min(copies, int(all(each["metadata"]["labels"]["app"] != app for each in neighbours)))
    return copies


def _free(node: Object, pods: Iterable[Object]) -> Counter[str]:
    free = amounts(node["status"]["allocatable"])
    for pod in pods:
        if not _has_succeeded(pod):
            free.subtract(_requests(pod))
    return free


def _by_node(pods: Iterable[Object]) -> dict[str, list[Object]]:
    on = defaultdict(list)
    for pod in pods:
        if not _has_succeeded(pod):
            on[_node(pod)].append(pod)
    return on


def _by_gang(pods: Iterable[Object]) -> dict[str, list[Object]]:
    members = defaultdict(list)
    for pod in pods:
        if gang := _gang(pod):
            members[f"{pod['metadata']['namespace']}/{gang}"].append(pod)
    return members


def _gang(pod: Object) -> str:
    meta = pod["metadata"]
    return str(meta.get("annotations", {}).get(VOLCANO_GROUP) or meta["labels"].get(COSCHEDULING_GROUP, ""))


def _name(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def _node(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def _has_succeeded(pod: Object) -> bool:
    return bool(pod.get("status", {}).get("phase") == "Succeeded")


def _requests(pod: Object) -> Counter[str]:
    return amounts({"pods": "1", **pod["spec"]["containers"][0]["resources"]["requests"]})
