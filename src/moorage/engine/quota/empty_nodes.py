"""Whether the nodes could hold a unit if all were gone that can ever leave them, by counts alone."""

from collections import Counter

import numpy as np

from moorage.engine.units import Unit
from moorage.gangs.counting import by_domain
from moorage.gangs.ladder import ladder
from moorage.state.cluster import Cluster
from moorage.state.resources import request_of


def could_ever_hold(cluster: Cluster, unit: Unit) -> bool:
    """Each sort of pod is counted by itself, and then their sum. True where counts cannot tell."""
    count, spec = len(cluster.nodes), unit.gang.spec if unit.gang else None
    spare = max(0, len(unit.pods) - spec.minimum) if spec and not spec.followers else 0
    sorts, samples = Counter(pod.traits for pod in unit.pods), {pod.traits: pod for pod in unit.pods}
    judges = {traits: unit.profile.judge(pod) for traits, pod in samples.items()}
    suitable = {traits: judge.could_ever_pass() for traits, judge in judges.items()}
    usable = np.logical_or.reduce(list(suitable.values()))
    names = {name for judge in judges.values() for name in judge.needs}
    room = {name: cluster.resources.of(name).allocatable[:count] * usable for name in names}
    for row in usable.nonzero()[0].tolist():
        for pod in cluster.pods_on(cluster.nodes.names[row]):
            if pod.stays_with_its_node:
                for name in names:
                    room[name][row] -= request_of(pod, name)
    supplies, needs = [], []
    for traits, number in sorts.items():
        copies = suitable[traits] * float(number)
        for name, amount in judges[traits].needs.items():
            if amount:
                np.minimum(copies, room[name].clip(0) // amount, out=copies)
        supplies.append(copies)
        needs.append(number - spare)
    for name in names if len(sorts) > 1 and not spare else ():
        supplies.append(room[name].clip(0))
        needs.append(sum(judges[traits].needs.get(name, 0) * number for traits, number in sorts.items()))
    table, needed = np.array(supplies), np.array(needs, float)[:, None]
    if spec is None:
        return bool((table.sum(axis=1, keepdims=True) >= needed).all())
    levels = ladder(cluster, spec.confinement, spec.shared_label, ())
    return any((by_domain(level, table) >= needed).all(axis=0).any() for level in levels)
