"""Times `moorage fleet run` on a real hub and three real members: changes, a failover, and a settled fleet's writes.

The peer is the same change made directly in a member. The controller has only the rights that `moorage install` prints.

With `--member-nodes`, it times only a scale: on members of 20 nodes and then of that many, with 20 running pods a node.
Those members run no controllers and no scheduler, so that they are quick to fill. The fleet's own workloads therefore
never get their pods, and each decision has to place them anew before it can count what room is left.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.command import moorage_command
from benchmarks.crowded_fleet import PODS_PER_NODE, CrowdedFleet
from benchmarks.workloads import Object
from moorage.install.crds import crds
from moorage.install.fleet import hub_objects, member_objects
from moorage.sandbox.fleet import HUB
from tests.support.cluster import Cluster, wait_until
from tests.support.fleet_clusters import FleetClusters
from tests.support.live import Process

_API = "moorage.dev/v1alpha1"
_ACCOUNT = ("moorage-fleet", "kube-system")
_MEMBERS = ("eu", "us", "asia")
_LOST, _WATCHED = "eu", "us"
_NAMESPACES, _WORKLOADS_PER_NODE = 4, 40
_PATIENCE_SECONDS, _WRITE_SECONDS = 600, 60
_FEW_NODES, _SCALED_WORKLOADS = 20, 4


class Workload(NamedTuple):
    name: str
    namespace: str


class Sighting(NamedTuple):
    at: float
    workload: Workload
    body: Object


class Watch:
    """Every version of a kind's objects from now on, with the time at which it arrived."""

    def __init__(self, cluster: Cluster, kind: str) -> None:
        self.seen: list[Sighting] = []
        path = cluster.path(kind, namespace=None)
        version = cluster.call("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, args=(cluster, path, version), daemon=True).start()

    def first(self, since: float, workload: Workload, holds: Callable[[Object], bool]) -> float:
        def found() -> float | None:
            recent = (each for each in self.seen if each.at >= since and each.workload == workload)
            return next((each.at for each in recent if holds(each.body)), None)

        return float(wait_until(found, f"a write of {workload.name}", _WRITE_SECONDS))

    def _follow(self, cluster: Cluster, path: str, version: str) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):  # The control plane was stopped.
            while True:
                connection = cluster.plane.connect(timeout=None)
                connection.request("GET", f"{path}?watch=1&resourceVersion={version}", headers=cluster.headers())
                for line in connection.getresponse():
                    if line.endswith(b"\n"):
                        at, body = time.monotonic(), json.loads(line)["object"]
                        meta = body["metadata"]
                        version = meta["resourceVersion"]
                        self.seen.append(Sighting(at, Workload(meta["name"], meta["namespace"]), body))


def _containers(image: str) -> Object:
    return {"containers": [{"name": "app", "image": image, "resources": {"requests": {"cpu": "100m"}}}]}


def _deployment(workload: Workload, replicas: int) -> Object:
    labels = {"app": workload.name}
    template = {"metadata": {"labels": labels}, "spec": _containers("app:0")}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": workload._asdict(), "spec": spec}


def _policy(workload: Workload) -> Object:
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": workload.name}
    spec = {"workloads": [target], "weights": dict.fromkeys(_MEMBERS, 1)}
    return {"apiVersion": _API, "kind": "PlacementPolicy", "metadata": workload._asdict(), "spec": spec}


def _has_replicas(count: int, body: Object) -> bool:
    return bool(body["spec"]["replicas"] == count)


def _has_image(image: str, body: Object) -> bool:
    return bool(body["spec"]["template"]["spec"]["containers"][0]["image"] == image)


def _start_controller(fleet: FleetClusters, grace: int) -> Process:
    for each in hub_objects():
        if each["kind"] not in ("CustomResourceDefinition", "Deployment"):
            fleet.hub.create(each)
    for member in fleet.members.values():
        for each in member_objects():
            member.create(each)
    flags = [
        f"--kubeconfig={fleet.kubeconfig(HUB, *_ACCOUNT)}",
        *(f"--member={name}={fleet.kubeconfig(name, *_ACCOUNT)}" for name in _MEMBERS),
        f"--failover-after={grace}",
        "--listen=127.0.0.1:0",
    ]
    plane = fleet.hub.plane
    controller = Process(plane.spawn("fleet", *moorage_command(), "fleet", "run", *flags), plane.log("fleet"))
    ready = partial(controller.metric, "moorage_fleet_member_health", health="Ready")
    wait_until(lambda: ready() == len(_MEMBERS), "the members", _PATIENCE_SECONDS)
    return controller


def _settle(fleet: FleetClusters, controller: Process, count: int) -> None:
    """The members are asked too, so a Placement that is merely out of date does not pass."""

    def is_settled() -> bool:
        time.sleep(0.5)
        if controller.metric("moorage_fleet_events_total", reason="FailedOver"):
            raise SystemExit("a member was lost without a cut: the machine is too busy for this --failover-after")
        if [each["status"]["reason"] for each in fleet.hub.list(f"{_API}/Placement")] != ["Settled"] * count:
            return False
        copies = (fleet[name].list("Deployment", labelSelector="moorage.dev/fleet") for name in _MEMBERS)
        counts = [(each["spec"]["replicas"], each["status"].get("readyReplicas")) for held in copies for each in held]
        return counts == [(1, 1)] * count * len(_MEMBERS)

    wait_until(is_settled, "each member to have one ready replica of every workload", _PATIENCE_SECONDS)


def _time_changes(fleet: FleetClusters, workloads: Sequence[Workload], watch: Watch, changes: int) -> None:
    own = Workload("peer", "default")
    fleet[_WATCHED].create(_deployment(own, 1))
    seconds: dict[tuple[str, bool], list[float]] = {}

    def change(what: str, cluster: Cluster, workload: Workload, spec: Object, holds: Callable[[Object], bool]) -> None:
        started = time.monotonic()
        cluster.patch("Deployment", workload.name, {"spec": spec}, workload.namespace)
        seconds.setdefault((what, cluster is fleet.hub), []).append(watch.first(started, workload, holds) - started)
        time.sleep(1)  # The next change must not pay for this one's pods.

    for number in range(changes):
        workload, image = workloads[number * 7 % len(workloads)], f"app:{number + 1}"
        for cluster, target, members in ((fleet.hub, workload, len(_MEMBERS)), (fleet[_WATCHED], own, 1)):
            change("image", cluster, target, {"template": {"spec": _containers(image)}}, partial(_has_image, image))
            for what, share in (("scale up", 2), ("scale down", 1)):
                change(what, cluster, target, {"replicas": share * members}, partial(_has_replicas, share))
    print(f"{'ms, of ' + str(changes):12}{'hub median':>12}{'worst':>8}{'direct median':>15}{'worst':>8}{'ratio':>7}")
    for what in ("image", "scale up", "scale down"):
        through, direct = ([1000 * each for each in seconds[what, is_hub]] for is_hub in (True, False))
        median, peer = statistics.median(through), statistics.median(direct)
        print(f"{what:12}{median:12.1f}{max(through):8.1f}{peer:15.1f}{max(direct):8.1f}{median / peer:7.1f}")


def _versions(fleet: FleetClusters) -> dict[tuple[str, ...], str]:
    kinds = {HUB: (f"{_API}/Placement", f"{_API}/Cluster", "Event", "Lease")}
    return {
        (name, each["kind"], each["metadata"]["uid"]): each["metadata"]["resourceVersion"]
        for name in (HUB, *_MEMBERS)
        for kind in kinds.get(name, ("Deployment", "Namespace"))
        for each in fleet[name].list(kind)
        if kind != "Lease" or each["metadata"]["name"] == _ACCOUNT[0]
    }


def _count_quiet_writes(fleet: FleetClusters, controller: Process, seconds: int) -> None:
    time.sleep(5)  # A Cluster's free resources follow the last pods by a few seconds.
    metrics = ("moorage_fleet_writes_total", "process_cpu_seconds_total")
    before, start = _versions(fleet), [controller.metric(each) for each in metrics]
    time.sleep(seconds)
    writes, cpu = (controller.metric(each) - was for each, was in zip(metrics, start, strict=True))
    changed = Counter(key[:2] for key in {key for key, _ in before.items() ^ _versions(fleet).items()})
    named = ", ".join(f"{count} {kind} in {name}" for (name, kind), count in sorted(changed.items())) or "none"
    memory = controller.metric("process_resident_memory_bytes") / 2**20
    print(f"Settled, in {seconds} s: {writes:g} writes by its metrics, {cpu:.2f} s of CPU, {memory:.0f} MiB")
    print(f"  of {len(before)} objects, with a new resource version: {named}")


def _time_failover(fleet: FleetClusters, workloads: Sequence[Workload], watches: dict[str, Watch], grace: int) -> None:
    """Three replicas on two members: one of them goes from 1 to 2."""
    cut_at = time.monotonic()
    fleet.cut(_LOST)
    grown: dict[Workload, float] = {}

    def have_all_grown() -> bool:
        time.sleep(0.5)
        for each in (each for watch in watches.values() for each in watch.seen if each.at >= cut_at):
            if _has_replicas(2, each.body):
                grown.setdefault(each.workload, each.at)
        return grown.keys() == set(workloads)

    wait_until(have_all_grown, "every workload to fail over", grace + _PATIENCE_SECONDS)
    first, last = (each(grown.values()) - cut_at - grace for each in (min, max))
    if first < 0:
        raise SystemExit(f"a share moved {-first:.2f} s before the grace period ended")

    def totals() -> Counter[str]:
        time.sleep(0.5)
        ready = Counter[str]()
        for each in (each for name in watches for each in fleet[name].list("Deployment")):
            ready[each["metadata"]["name"]] += each["status"].get("readyReplicas", 0)
        return ready

    wanted = {each.name: len(_MEMBERS) for each in workloads}.items()
    wait_until(lambda: wanted <= totals().items(), "the lost replicas to be ready elsewhere", _PATIENCE_SECONDS)
    print(f"Failover, after the grace period of {grace} s: first write {first:.2f} s, last write {last:.2f} s")


def _time_scales(nodes: int, changes: int) -> dict[str, float]:
    """The median seconds of a scale up and of a scale down."""
    started = time.monotonic()
    with CrowdedFleet(crds(), nodes) as fleet:
        fleet.register_members()
        filled = time.monotonic()
        controller = _start_controller(fleet, _PATIENCE_SECONDS)
        listed, watches = time.monotonic(), [Watch(fleet[name], "Deployment") for name in _MEMBERS]
        # Among the members' own pods, where there is most to look through.
        workloads = [Workload(f"scaled-{number}", "team-0") for number in range(_SCALED_WORKLOADS)]
        fleet.hub.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-0"}})
        for each in workloads:
            fleet.hub.create(_policy(each))
            fleet.hub.create(_deployment(each, len(_MEMBERS)))
            for watch in watches:
                watch.first(listed, each, partial(_has_replicas, 1))
        seconds: dict[str, list[float]] = {"scale up": [], "scale down": []}
        for number in range(changes):
            workload = workloads[number % len(workloads)]
            for what, share in (("scale up", 2), ("scale down", 1)):
                time.sleep(1)
                asked, spec = time.monotonic(), {"replicas": share * len(_MEMBERS)}
                fleet.hub.patch("Deployment", workload.name, {"spec": spec}, workload.namespace)
                written = max(each.first(asked, workload, partial(_has_replicas, share)) for each in watches)
                seconds[what].append(written - asked)
        memory = controller.metric("process_resident_memory_bytes") / 2**20
    print(
        f"Members of {nodes} nodes and {nodes * PODS_PER_NODE} pods: filled in {filled - started:.0f} s,"
        f" listed in {listed - filled:.0f} s, {memory:.0f} MiB"
    )
    for what, times in seconds.items():
        print(f"  {what}: median {1000 * statistics.median(times):.1f} ms, worst {1000 * max(times):.1f}", flush=True)
    return {what: statistics.median(times) for what, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.fleet_live", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workloads", type=int, default=200, metavar="N", help="Deployments (default: 200)")
    parser.add_argument("--changes", type=int, default=10, metavar="N", help="of each kind (default: 10)")
    parser.add_argument("--settled", type=int, default=20, metavar="SECONDS", help="to count writes for (default: 20)")
    parser.add_argument("--failover-after", type=int, default=10, metavar="SECONDS", help="(default: 10)")
    parser.add_argument("--member-nodes", type=int, metavar="N", help=f"compare a scale with one on {_FEW_NODES} nodes")
    args = parser.parse_args()
    if any(each is not None and each < 1 for each in vars(args).values()):
        parser.error("every number must be at least 1")
    if args.member_nodes:
        if args.member_nodes < _FEW_NODES:
            parser.error(f"--member-nodes must be at least {_FEW_NODES}")
        few, many = (_time_scales(nodes, args.changes) for nodes in (_FEW_NODES, args.member_nodes))
        print("Ratio of the medians: " + ", ".join(f"{what} {many[what] / few[what]:.2f}" for what in few))
        return
    with FleetClusters(crds(), nodes=2 + args.workloads // _WORKLOADS_PER_NODE) as fleet:
        fleet.register_members()
        controller = _start_controller(fleet, args.failover_after)
        namespaces = [fleet.namespace() for _ in range(_NAMESPACES)]
        workloads = [Workload(f"app-{number}", namespaces[number % _NAMESPACES]) for number in range(args.workloads)]
        started = time.monotonic()
        for each in workloads:
            fleet.hub.create(_policy(each))
            fleet.hub.create(_deployment(each, len(_MEMBERS)))
        _settle(fleet, controller, len(workloads))
        print(f"{len(workloads)} workloads were created and ready in {time.monotonic() - started:.1f} s")
        watches = {name: Watch(fleet[name], "Deployment") for name in _MEMBERS if name != _LOST}
        _time_changes(fleet, workloads, watches[_WATCHED], args.changes)
        _settle(fleet, controller, len(workloads))
        _count_quiet_writes(fleet, controller, args.settled)
        _time_failover(fleet, workloads, watches, args.failover_after)


if __name__ == "__main__":
    main()
