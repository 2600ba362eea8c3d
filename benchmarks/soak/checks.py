"""What the soak demands, worked out from the API server's objects with no code of Moorage's.

Each check returns its complaints. They know only the rules that the tenants use.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.audit import amounts
from benchmarks.soak import marks
from benchmarks.soak.marks import has_ended, key_of, mark_of, name_of, node_of
from benchmarks.soak.probe import BLOCKS, RESIDENT
from benchmarks.workloads import Object

LISTED = ("Node", "Pod", "ResourceClaim", "PersistentVolumeClaim", "PersistentVolume")
_SLACK, _SLACK_OF = 50, {RESIDENT: 5 * 1024, BLOCKS: 1000}


class Listing(NamedTuple):
    """Of the kinds in LISTED."""

    nodes: Sequence[Object]
    pods: Sequence[Object]
    device_claims: Sequence[Object] = ()
    volume_claims: Sequence[Object] = ()
    volumes: Sequence[Object] = ()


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
    return [f"node {name_of(node)} is overfilled with {resource}" for resource in -_free(node, pods)]


def left_waiting(listing: Listing) -> list[str]:
    """The pending pods and gangs that fit without preemption."""
    nodes, pods = listing.nodes, listing.pods
    on, complaints = _by_node(pods), []
    for pod in on[""]:
        if not _gang(pod) and _has_quota(pod, pods) and any(_room(pod, node, on, listing) for node in nodes):
            complaints.append(f"pod {key_of(pod)} fits, and is not bound")
    for gang, members in _by_gang(pods).items():
        pending = [pod for pod in members if not node_of(pod)]
        if not pending or len(members) < int(pending[0]["metadata"]["annotations"][marks.GANG_SIZE]):
            continue
        # Only Volcano's gangs are confined, each to one rack.
        label = marks.RACK if marks.VOLCANO_GROUP in pending[0]["metadata"]["annotations"] else ""
        room, begun, hosts = Counter[str](), set(), {node_of(pod) for pod in members if not has_ended(pod)}
        for node in nodes:
            domain = node["metadata"]["labels"].get(label, "")
            room[domain] += _room(pending[0], node, on, listing)
            begun |= {domain} if name_of(node) in hosts else set()
        if any(room[domain] >= len(pending) for domain in begun or room):
            complaints.append(f"gang {gang} fits, and is not bound")
    return complaints


def left_allocated(listing: Listing) -> list[str]:
    """The claims that keep a device from others, though no pod runs with it."""
    running = [pod for pod in listing.pods if node_of(pod) and not has_ended(pod)]
    used = {key for pod in running for key in marks.device_claims_of(pod)}
    idle = [claim for claim in listing.device_claims if any(marks.devices_in(claim)) and key_of(claim) not in used]
    return [f"claim {key_of(claim)} keeps a device that no pod uses" for claim in idle]


def expected_cache(nodes: Sequence[Object], pods: Sequence[Object]) -> Object:
    on = _by_node(pods)
    return {
        "nodes": {name_of(node): node["metadata"]["labels"] for node in nodes},
        "pods": {key_of(pod): node_of(pod) for pod in pods if not has_ended(pod)},
        "requested": {name_of(node): dict(sum(map(_requests, on[name_of(node)]), Counter())) for node in nodes},
        "gangs": {gang: sorted(map(key_of, members)) for gang, members in _by_gang(pods).items()},
        "queued": {key_of(pod): True for pod in pods if not node_of(pod)},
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


def _has_quota(pod: Object, pods: Iterable[Object]) -> bool:
    """Without borrowing."""
    queue = next(iter(marks.ceilings_of(pod)), "")
    running = [each for each in pods if node_of(each) and not has_ended(each) and queue in marks.ceilings_of(each)]
    return not queue or len(running) < int(mark_of(pod, marks.QUOTA))


def _has_volume(key: str, node: Object, listing: Listing) -> bool:
    if any(node_of(pod) and not has_ended(pod) and key in marks.volume_claims_of(pod) for pod in listing.pods):
        return False
    claim = next(each for each in listing.volume_claims if key_of(each) == key)
    reached, spec = [each for each in listing.volumes if marks.reaches(node, each)], claim["spec"]
    if "volumeName" in spec:
        return spec["volumeName"] in map(name_of, reached)
    if spec["storageClassName"].startswith(marks.STATIC):
        free = [each["spec"]["storageClassName"] for each in reached if "claimRef" not in each["spec"]]
        return spec["storageClassName"] in free
    return mark_of(claim, "volume.kubernetes.io/selected-node") in ("", name_of(node))


def _room(pod: Object, node: Object, on: Mapping[str, Sequence[Object]], listing: Listing) -> int:
    """How many copies of the pod the node takes."""
    spec, neighbours = pod["spec"], on[name_of(node)]
    is_selected = spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
    taints = {each["key"] for each in node["spec"].get("taints", ())}
    is_tolerated = taints <= {each["key"] for each in spec.get("tolerations", ())}
    if not (is_selected and is_tolerated) or node["spec"].get("unschedulable"):
        return 0
    if not all(_has_volume(key, node, listing) for key in marks.volume_claims_of(pod)):
        return 0
    free = _free(node, neighbours)
    copies = min(free[resource] // amount for resource, amount in _requests(pod).items())
    if "resourceClaims" in spec:  # A node has one device.
        return min(copies, int(all("resourceClaims" not in each["spec"] for each in neighbours)))
    if "podAntiAffinity" in spec.get("affinity", {}) or "ports" in spec["containers"][0]:
        app = pod["metadata"]["labels"]["app"]
        return min(copies, int(all(each["metadata"]["labels"]["app"] != app for each in neighbours)))
    return copies


def _free(node: Object, pods: Iterable[Object]) -> Counter[str]:
    free = amounts(node["status"]["allocatable"])
    for pod in pods:
        if not has_ended(pod):
            free.subtract(_requests(pod))
    return free


def _by_node(pods: Iterable[Object]) -> dict[str, list[Object]]:
    on = defaultdict(list)
    for pod in pods:
        if not has_ended(pod):
            on[node_of(pod)].append(pod)
    return on


def _by_gang(pods: Iterable[Object]) -> dict[str, list[Object]]:
    members = defaultdict(list)
    for pod in pods:
        if gang := _gang(pod):
            members[f"{pod['metadata']['namespace']}/{gang}"].append(pod)
    return members


def _gang(pod: Object) -> str:
    meta = pod["metadata"]
    return str(meta.get("annotations", {}).get(marks.VOLCANO_GROUP) or meta["labels"].get(marks.COSCHEDULING_GROUP, ""))


def _requests(pod: Object) -> Counter[str]:
    return amounts({"pods": "1", **pod["spec"]["containers"][0]["resources"]["requests"]})
