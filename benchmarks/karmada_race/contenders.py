"""How each system is started on a fresh hub, and where it records a decision. Both read the same PropagationPolicy."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks.command import moorage_command
from benchmarks.workloads import Object
from moorage.install.crds import crds
from moorage.sandbox.controlplane import HOST
from tests.support import karmada, small_fleets
from tests.support.cluster import Cluster, wait_until
from tests.support.live import Process

Members = Mapping[str, Cluster]


class Contender(NamedTuple):
    start: Callable[[Cluster, Members], None]
    """Returns once it knows every member."""
    record: str
    """The kind that holds a decision. Both name it `NAME-deployment`."""
    shares_in: Callable[[Object], dict[str, int]]
    has_refused: Callable[[Object], bool]


def _start_karmada(hub: Cluster, members: Members, *gates: str) -> None:
    plane = hub.plane
    karmada.install(plane)
    for name, member in members.items():
        karmada.join(plane, name, member.plane, *gates)
    karmada.start_controllers(plane, karmada.PUSHING, *gates)

    def knows_members() -> bool:
        return all(each.get("status", {}).get("resourceSummary") for each in hub.list(karmada.CLUSTER))

    wait_until(knows_members, "Karmada to read its members", 120)
    scheduler = Process(
        karmada.start_scheduler(plane, "--enable-scheduler-estimator", *gates), plane.log("karmada-scheduler")
    )
    wait_until(lambda: scheduler.log.count("has been established") >= len(members), "the estimators' connections")


def _start_moorage(hub: Cluster, members: Members) -> None:
    plane = hub.plane
    for each in crds():
        hub.create(each)
    karmada.KARMADA.install_crds(plane)
    for name in members:
        hub.create(small_fleets.cluster(name))
    flags = [f"--member={name}={member.plane.kubeconfig}" for name, member in members.items()]
    flags += [f"--kubeconfig={plane.kubeconfig}", "--no-leader-elect", f"--listen={HOST}:0"]
    controller = Process(plane.spawn("fleet", *moorage_command(), "fleet", "run", *flags), plane.log("fleet"))
    wait_until(lambda: controller.metric("moorage_fleet_member_health", health="Ready") == len(members), "the members")


def _shares_in_placement(placement: Object) -> dict[str, int]:
    return {each["name"]: each["replicas"] for each in placement["status"].get("clusters", ()) if each["replicas"]}


def _karmada(*gates: str) -> Contender:
    return Contender(
        lambda hub, members: _start_karmada(hub, members, *gates),
        karmada.BINDING,
        karmada.shares_in,
        lambda binding: bool(karmada.refusal_in(binding)),
    )


CONTENDERS = {
    "moorage": Contender(
        _start_moorage,
        f"{small_fleets.API_VERSION}/Placement",
        _shares_in_placement,
        lambda placement: placement["status"].get("reason") == "Shortfall",
    ),
    "karmada": _karmada(),
    # An alpha feature, off by default, by which it counts the replicas that it has sent and that do not run yet.
    "karmada-guarded": _karmada("--feature-gates=SchedulingOvercommitProtection=true"),
}
