"""Of the pods that were removed to make room, which can stay after all, and what losing the rest costs."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from moorage.framework.preemption.policy import VictimPolicy
from moorage.state.budgets import Budget
from moorage.state.cluster import Cluster, Spots
from moorage.state.lineups import importance
from moorage.state.pods import Gang, PodRecord

PRIORITY_OFFSET = 2**31
"""Makes every victim add to the sum of priorities, negative ones too."""
Harm = tuple[float, ...]


def harm_of(victims: Sequence[PodRecord], violations: int) -> Harm:
    """Upstream's order of preference between nodes: the least is best."""
    top = max((victim.priority for victim in victims), default=-PRIORITY_OFFSET)
    earliest = min((victim.started for victim in victims if victim.priority == top), default=0)
    return violations, top, sum(victim.priority + PRIORITY_OFFSET for victim in victims), len(victims), -earliest


def count_violations(cluster: Cluster, victims: Collection[PodRecord]) -> int:
    return len(_beyond_budget(cluster, victims))


def reprieve(
    cluster: Cluster,
    removed: Spots,
    fits: Callable[[PodRecord], bool],
    policy: VictimPolicy,
    is_too_dear: Callable[[dict[Gang, list[PodRecord]]], bool] = lambda _: False,
) -> tuple[list[PodRecord], int] | None:
    """Within a trial, put back each removed pod with which the preemptor still `fits`.

    Returns the victims, and how many of them break a disruption budget. A gang that cannot run without its victims is
    taken whole, and if some of it may not be evicted the answer is None. So it is if one of some gangs must fall, and
    each `is_too_dear`. That is asked with all their members, before any is moved.
    """
    guarded, spare, spots = _beyond_budget(cluster, removed), _spare_members(removed), dict(removed)

    def worth(pod: PodRecord) -> tuple[object, ...]:
        # At equal priority: a member that its gang needs, then a lone pod, then a spare member.
        return pod not in guarded, -pod.priority, pod in spare, pod.gang is None, importance(pod)

    def put_back(pods: Collection[PodRecord]) -> None:
        for pod in sorted(pods, key=worth):
            cluster.place(pod, *spots[pod])
            if not fits(pod):
                cluster.unplace(pod)

    def take_out(pods: Collection[PodRecord]) -> None:
        spots.update(cluster.lift(pods))

    put_back(removed)
    hit = dict.fromkeys(pod.gang for pod in removed if not pod.node and pod.gang and not pod.is_terminating)
    pointless = {gang: _pointless(gang) for gang in hit}
    if rest := [pod for pods in pointless.values() for pod in pods]:
        if not all(map(policy.allows, rest)):
            return None
        if all(pods and not (gang.spec and gang.spec.subgroups) for gang, pods in pointless.items()):
            gone = [pod for pod in removed if not pod.node and not pod.is_terminating and not pod.being_preempted]
            if is_too_dear({gang: pointless[gang] + [pod for pod in gone if pod.gang is gang] for gang in hit}):
                return None
        take_out(rest)
        # That has made more room, so the others get a second chance, each gang as a whole.
        parties: dict[Gang | PodRecord, list[PodRecord]] = {}
        for pod in sorted((pod for pod in spots if not pod.node), key=worth):
            parties.setdefault(pod.gang if pod.gang and not pod.is_terminating else pod, []).append(pod)
        for party, pods in parties.items():
            put_back(pods)
            take_out(_pointless(party) if isinstance(party, Gang) else ())
        guarded |= _beyond_budget(cluster, [pod for pod in spots if not pod.node])
    victims = [pod for pod in spots if not pod.node]
    return sorted(victims, key=importance), len(guarded.intersection(victims))


def _pointless(gang: Gang) -> list[PodRecord]:
    """The members that are left unable to run: those of subgroups in part, or else all."""
    placed = gang.placed
    if gang.spec and len(placed) + len(gang.succeeded) < gang.spec.minimum:
        return placed
    intact = gang.in_full_subgroups(placed)
    return [pod for pod in placed if pod not in intact] if gang.is_whole_with(intact) else placed


def _spare_members(removed: Collection[PodRecord]) -> set[PodRecord]:
    """The least important of the removed members that each gang can do without."""
    by_gang: dict[Gang, list[PodRecord]] = {}
    for pod in removed:
        if pod.gang and not pod.is_terminating:
            by_gang.setdefault(pod.gang, []).append(pod)
    spare = set()
    for gang, pods in by_gang.items():
        members = {*gang.placed, *pods}
        for pod in sorted(pods, key=importance, reverse=True):
            if len(members) + len(gang.succeeded) <= (gang.spec.minimum if gang.spec else 0):
                break
            if gang.is_whole_with(members - {pod}):
                members.remove(pod)
                spare.add(pod)
    return spare


def _beyond_budget(cluster: Cluster, pods: Collection[PodRecord]) -> set[PodRecord]:
    spent: Counter[Budget] = Counter()
    guarded = set()
    for pod in sorted(pods, key=importance) if cluster.budgets else ():
        for budget in cluster.budgets.charged_for_preempting(pod):
            spent[budget] += 1
            if spent[budget] > budget.remaining:
                guarded.add(pod)
    return guarded
