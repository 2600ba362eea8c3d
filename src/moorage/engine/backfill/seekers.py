"""A lone pod and a gang look for a reservation in the same way, once each is described as a `Seeker`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from moorage.api.run_times import OWNERS_OF_SERVICES
from moorage.engine.backfill.forecast import Nodes, Seeker, Viewpoint
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.preemption.policy import VictimPolicy, is_protected
from moorage.framework.preemption.victims import VictimSearch
from moorage.gangs.eviction import Clearance, Evictor
from moorage.gangs.placement import GangPlacer
from moorage.state.arrays import Mask
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord

_NODES_COMPARED = 20


@dataclass(frozen=True)
class Outlasted(VictimPolicy):
    """Nothing is evicted under this: a search finds the room that the fewest pods must leave by themselves."""

    own_gang: Gang | None

    def allows(self, pod: PodRecord) -> bool:
        if pod.priority >= self.below or pod.stays_with_its_node:
            return False
        if self.own_gang is None:
            # A lone pod that waited for a service to end would close its node for good.
            return pod.owner is None or pod.owner[0] not in OWNERS_OF_SERVICES
        return pod.gang is not self.own_gang


@dataclass(frozen=True)
class Recalled(VictimPolicy):
    """Borrowers whose time is up, besides the pods that may be preempted anyway."""

    viewpoint: Viewpoint
    own_gang: Gang | None

    def allows(self, pod: PodRecord) -> bool:
        is_own = pod.gang is not None and pod.gang is self.own_gang
        is_lesser = pod.priority < self.viewpoint.evicts_below and not is_protected(pod)
        return not is_own and (is_lesser or self.viewpoint.may_recall(pod))


def lone_seeker(cluster: Cluster, pod: PodRecord, judge: Judge, seed: int) -> Seeker:
    def place(nodes: Mask) -> Nodes | None:
        rows = nodes.nonzero()[0]
        row = rows.item(0) if len(rows) == 1 and judge.passes(rows.item(0)) else judge.choose(pod, seed, nodes)
        return None if row == NOWHERE else {pod: cluster.nodes.names[row]}

    def clear(policy: VictimPolicy) -> Paced[Clearance | None]:
        search = VictimSearch(cluster, judge, judge.diagnose(), policy, within=np.ones(len(cluster.nodes), bool))
        found = (yield from search.run(0, _NODES_COMPARED, _NODES_COMPARED)).candidates
        return Clearance(list(found[0].victims), {pod: found[0].node}) if found else None

    return Seeker([(judge, 1)], [np.arange(len(cluster.nodes))], place, clear)


def gang_seeker(placement: GangPlacer, preempted: Iterable[PodRecord]) -> Seeker:
    part, roles = placement.demands.part(placement.needed), placement.roles
    partitions = []
    for level in part.levels:
        ids = level.domains.ids
        is_open = ids == level.domain_of(part.anchors) if part.anchors else ids < level.domains.size
        partitions.append(np.where(is_open, ids, -1))

    def place(nodes: Mask) -> Nodes | None:
        bindings = placement.search(part, nodes)
        return {each.pod: each.node for each in bindings} if bindings else None

    counts = [(roles.judges[role], len(pods)) for role, pods in roles.split(part.pods).items()]
    return Seeker(counts, partitions, place, lambda policy: Evictor(placement, policy, preempted).run())
