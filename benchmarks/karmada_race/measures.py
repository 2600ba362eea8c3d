"""What is measured of a contender that has been started."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from benchmarks.fleet_live import Watch, Workload
from benchmarks.karmada_race.cases import BY_ROOM, EVENLY, FEWEST, KINDS, Case, on_pool
from benchmarks.karmada_race.contenders import Contender, Members
from benchmarks.workloads import Object
from tests.support import karmada
from tests.support.cluster import Cluster, wait_until
from tests.support.live import condition
from tests.support.peers import at_rest

ROOMY_POOL = "roomy"
_CHANGES = {"a new workload": 6, "a scale up": 9, "a scale down": 6}
_PAUSE_SECONDS = 0.5
_PATIENCE_SECONDS = 180


def time_changes(contender: Contender, hub: Cluster, members: Members, rounds: int) -> dict[str, dict[str, float]]:
    """In ms, from the request until a watch shows the decision on the hub, and every changed share in its member."""
    decisions = Watch(hub, contender.record)
    copies = {name: Watch(member, "Deployment") for name, member in members.items()}

    def change(name: str, replicas: int, before: dict[str, int]) -> tuple[dict[str, int], float, float]:
        time.sleep(_PAUSE_SECONDS)  # This change must not pay for the last one's pods.
        started, shares = time.monotonic(), dict[str, int]()
        if before:
            hub.patch("Deployment", name, {"spec": {"replicas": replicas}})
        else:
            hub.create(on_pool(ROOMY_POOL, name, replicas, "100m"))

        def is_decided(record: Object) -> bool:
            nonlocal shares
            shares = contender.shares_in(record)
            return sum(shares.values()) == replicas

        def written(member: str) -> float:
            own = Workload(name, "default")
            return copies[member].first(started, own, lambda copy: copy["spec"]["replicas"] == shares[member])

        decided = decisions.first(started, Workload(f"{name}-deployment", "default"), is_decided)
        sent = max(written(member) for member in shares if shares[member] != before.get(member))
        return shares, 1000 * (decided - started), 1000 * (sent - started)

    taken = defaultdict[str, list[list[float]]](list)
    # The first round warms caches and connections, and does not count.
    for number in range(rounds + 1):
        name, shares = f"timed-{number}", dict[str, int]()
        hub.create(karmada.policy(name, {"replicaScheduling": (EVENLY, BY_ROOM, FEWEST)[number % 3]}))
        for what, replicas in _CHANGES.items():
            shares, *ms = change(name, replicas, shares)
            taken[what] += [ms] if number else []
    return {what: _summary(*zip(*each, strict=True)) for what, each in taken.items()}


def _summary(decided: Sequence[float], sent: Sequence[float]) -> dict[str, float]:
    figures = {"decided": statistics.median(decided), "worst": max(decided), "in_members": statistics.median(sent)}
    return {f"{name}_ms": round(ms, 1) for name, ms in figures.items()}


def count_stranded(
    contender: Contender, hub: Cluster, members: Members, cases: Sequence[Case]
) -> dict[str, Counter[str]]:
    """By kind of case: the replicas that were asked for, that kube-scheduler bound, and that it found no node for."""
    for case in cases:
        for each in case.workloads:
            hub.create(karmada.policy(_name(each), {"replicaScheduling": KINDS[case.kind].scheduling}))
    for case in cases:
        for each in case.workloads:
            hub.create(each)
        wait_until(lambda case=case: _is_answered(contender, hub, case), "a decision", _PATIENCE_SECONDS)  # type: ignore[misc]

    def outcome() -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]] | None:
        """By workload and member, the pods that are bound and those that are refused, if that is all that were sent."""
        sent = Counter[tuple[str, str]]()
        for record in hub.list(contender.record):
            sent.update(
                {(_name(record).removesuffix("-deployment"), m): n for m, n in contender.shares_in(record).items()}
            )
        bound, refused = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for name, member in members.items():
            for pod in member.list("Pod", labelSelector="app"):
                key = pod["metadata"]["labels"]["app"], name
                bound[key] += bool(pod["spec"].get("nodeName"))
                refused[key] += condition(pod).get("reason") == "Unschedulable"
        return (bound, refused) if bound + refused == sent else None

    bound, refused = wait_until(lambda: at_rest(outcome, 3), "kube-scheduler to judge every pod", _PATIENCE_SECONDS)
    counts = {kind: Counter(asked=0, running=0, stranded=0) for kind in KINDS}
    for case in cases:
        counts[case.kind]["asked"] += sum(each["spec"]["replicas"] for each in case.workloads)
        for member, room in case.rooms.items():
            running, stranded = (sum(pods[_name(each), member] for each in case.workloads) for pods in (bound, refused))
            if stranded != max(0, running + stranded - room):
                raise SystemExit(
                    f"{case.kind}: kube-scheduler bound {running} and refused {stranded} with room for {room}"
                )
            counts[case.kind].update(running=running, stranded=stranded)
    return counts


def _name(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def _is_answered(contender: Contender, hub: Cluster, case: Case) -> bool:
    records = (hub.get(contender.record, f"{_name(each)}-deployment") for each in case.workloads)
    return all(each and (contender.shares_in(each) or contender.has_refused(each)) for each in records)
