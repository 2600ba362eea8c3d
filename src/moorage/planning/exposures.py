"""What one loss interrupts, even if every pod then finds another node: a whole workload, or what a budget promises."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from moorage.api.findings import path_of
from moorage.api.meta import OwnerReference
from moorage.planning.failures import owner_path
from moorage.planning.world import InputWorld
from moorage.simulation.budgets import Account, Budgets
from moorage.state.topology import Level
from moorage.workloads.kinds import controller_named
from moorage.workloads.kinds.contract import WorkloadKind


class Exposure(Struct, gc=False):
    level: str
    domain: str
    object: str
    """The workload or the budget, as a finding names it."""
    cause: Literal["only-replica", "every-replica", "budget"]
    message: str


def exposures(world: InputWorld, levels: Sequence[Level]) -> list[Exposure]:
    """By level. Only ready pods count, since only they serve."""
    services, budgets = _rows_of_replicas(world), _rows_of_budgets(world)
    return [each for level in levels for each in (*_whole(level, services), *_broken(level, budgets))]


def _rows_of_replicas(world: InputWorld) -> dict[str, dict[str, list[int]]]:
    """By workload and replica. Work that ends is left out: it serves nobody, and is often packed by design."""
    found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    known: dict[tuple[str, OwnerReference], tuple[str, WorkloadKind[Any]] | None] = {}
    # In the input's order. The engine's is that in which the losses gave the pods back.
    for key, pod in world.pods.items():
        owner, record = pod.metadata.controller, world.engine.pods.get(key)
        if owner is None or record is None or record.row < 0 or record.stays_with_its_node or not world.is_ready(key):
            continue
        if (record.namespace, owner) not in known:
            about = owner_path(pod, world)
            top = about.split("/")[1]
            ends = any(controller_named(name).runs_once for name in (top, owner.kind))
            known[record.namespace, owner] = None if ends else (about, controller_named(top))
        if service := known[record.namespace, owner]:
            about, kind = service
            # The members of a gang are of no use alone.
            replica = str(record.gang.key) if record.gang and not kind.group_label else kind.replica_of(pod)
            found[about][replica].append(record.row)
    return found


def _rows_of_budgets(world: InputWorld) -> dict[Account, list[int]]:
    budgets, pods = Budgets(world), world.engine.pods
    keys = filter(pods.__contains__, world.pods) if world.engine.cluster.budgets else ()
    accounts = dict.fromkeys(each for key in keys for each in budgets.covering(key))
    return {each: [pods[key].row for key in each.healthy if pods[key].row >= 0] for each in accounts}


def _whole(level: Level, services: dict[str, dict[str, list[int]]]) -> Iterator[Exposure]:
    """A group is down once it loses any of its pods."""
    ids = level.domains.id_list
    for about, replicas in services.items():
        shared = set.intersection(*({ids[row] for row in rows} for rows in replicas.values()))
        for domain in sorted(shared - {level.domains.size}):
            where = level.noun, level.title(domain), about
            if len(replicas) == 1:
                yield Exposure(*where, "only-replica", "its only ready replica is down")
            else:
                yield Exposure(*where, "every-replica", f"all its {len(replicas):,} ready replicas are down at once")


def _broken(level: Level, budgets: dict[Account, list[int]]) -> Iterator[Exposure]:
    ids = level.domains.id_list
    for account, rows in budgets.items():
        status = account.status
        for domain, taken in sorted(Counter(ids[row] for row in rows).items()):
            if (
                domain != level.domains.size
                and (left := max(0, status.current_healthy - taken)) < status.desired_healthy
            ):
                message = f"it has {left:,} of the {status.desired_healthy:,} healthy pods that it asks for"
                yield Exposure(level.noun, level.title(domain), path_of(account.budget), "budget", message)
