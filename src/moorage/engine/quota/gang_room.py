"""Whether room on some nodes could be enough for a waiting gang, by counts alone."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain

import numpy as np

from moorage.engine.units import Unit
from moorage.gangs.counting import by_domain
from moorage.gangs.ladder import ladder
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, PodRecord, Work


def may_hold(
    cluster: Cluster, unit: Unit, rows: Sequence[int], hopes: Iterable[Hashable], leaving: Iterable[PodRecord]
) -> bool:
    """Whether a domain with one of these nodes would hold its minimum, if all that it might evict were gone.

    True where counts cannot tell. Without this, each node that came free would cost every waiting gang a search.
    """
    gang, pod = unit.gang, unit.pods[0]
    if gang is None or (spec := gang.spec) is None or gang.placed or gang.succeeded or spec.followers:
        return True
    if cluster.resources.has_widened or any(each.traits is not pod.traits for each in unit.pods):
        return True
    count, needed, top = len(cluster.nodes), min(spec.minimum, len(unit.pods)), max(each.priority for each in unit.pods)
    requests = {name: amount for name, amount in pod.traits.demand.requests.items() if amount}
    hoped = (each for work in hopes if isinstance(work, Work) for each in work.charges)
    gone = [each for each in chain(leaving, hoped) if each.row != NOWHERE]
    lesser = cluster.placed.bands_below(top, count, requests).total if cluster.placed.any_below(top) else None
    copies, gone_from = np.full(count, float(needed)), np.array([each.row for each in gone], np.intp)
    for name, amount in requests.items():
        freed = np.bincount(gone_from, [each.traits.demand.requests.get(name, 0) for each in gone], count)
        reach = cluster.resources.of(name).free[:count] + freed + (lesser[name][-1] if lesser else 0)
        np.minimum(copies, reach.clip(0) // amount, out=copies)
    return any(
        (np.append(by_domain(level, copies[None])[0], 0)[level.domains.ids[rows]] >= needed).any()
        for level in ladder(cluster, spec.confinement, spec.shared_label, ())
    )
