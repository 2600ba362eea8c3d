"""Holds a gang's binds back while members wait for volumes or another PreBind, so that it is not bound in part."""

from collections.abc import Sequence

import numpy as np

from moorage.engine.actions import Action, Bind, Prepare, Withhold
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Unit
from moorage.state.pods import NOWHERE, Gang, PodRecord


def stage(cache: PodCache, gang: Gang, binds: Sequence[Bind]) -> list[Action]:
    """What takes the place of one decision's binds. Each pod has a unit of its own by now."""
    unprepared = [each for each in binds if not each.is_prepared]
    if not unprepared and not _withheld(cache, gang):
        return list(binds)
    for each in binds:
        cache.units[each.binding.pod.key].withheld = each
        cache.cluster.withhold(each.binding.pod, waits=True)
    actions: list[Action] = [*map(Prepare, unprepared), *review(cache, gang)[0]]
    waiting = _withheld(cache, gang)
    if idle := [each.binding.pod for each in binds if each.binding.pod in waiting]:
        first = next((pod for pod, bind in waiting.items() if not bind.is_prepared), idle[0])
        message = f"gang {gang.key} has its nodes, and waits for the volumes or the PreBind plugins of {first.name}."
        actions.append(Withhold(idle, message, binds[0].profile))
    return actions


def review(cache: PodCache, gang: Gang) -> tuple[list[Bind], list[Unit]]:
    """The binds that may go now, and the units that wait in vain, because members have failed or gone."""
    waiting = _withheld(cache, gang)
    if not waiting:
        return [], []
    if gang.spec is None:
        return [], [cache.units[pod.key] for pod in waiting]

    def able_to_run(members: set[PodRecord]) -> set[PodRecord]:
        # Those of a subgroup in part will not be bound, so they do nothing for the minimum.
        counted = gang.in_full_subgroups(members) | members.difference(waiting)
        return set() if gang.quorum(counted).lack() else counted

    decided = {pod for pod in gang.placed if pod.row != NOWHERE or pod not in waiting}
    decided.update(pod for pod in gang.seats if pod.is_expected and pod.held_on in cache.cluster.nodes.row_of)
    prepared = {pod for pod in decided if pod not in waiting or waiting[pod].is_prepared}
    ready = able_to_run(prepared)
    if ousted := {pod for pod in ready if pod in waiting and not _may_stay(cache, waiting[pod])}:
        ready = able_to_run(prepared - ousted)
    hopeful = able_to_run(decided - ousted)
    released = [bind for pod, bind in waiting.items() if pod in ready]
    for each in released:
        cache.stop_withholding(cache.units[each.binding.pod.key])
    return released, [cache.units[pod.key] for pod in waiting if pod not in hopeful]


def _may_stay(cache: PodCache, bind: Bind) -> bool:
    """During the wait its node may have been cordoned, or filled by another scheduler."""
    pod, row = bind.binding.pod, bind.binding.pod.row
    with cache.cluster.trial():
        cache.cluster.unplace(pod)
        return bool(bind.profile.judge(pod).passes_locally(np.array([row], np.intp))[0])


def _withheld(cache: PodCache, gang: Gang) -> dict[PodRecord, Bind]:
    units = (cache.units.get(pod.key) for pod in gang.seats if pod.source is not None and pod.node)
    return {unit.pods[0]: unit.withheld for unit in units if unit and unit.withheld}
