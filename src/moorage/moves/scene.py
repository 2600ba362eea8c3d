"""What a search for moves is given: the cluster, who may move in it, and at what cost."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from moorage.api.devices import is_gpu
from moorage.api.node import Node
from moorage.framework.judge import Judge
from moorage.framework.profile import Profile
from moorage.gangs.placement import GangPlacer
from moorage.gangs.roles import Context
from moorage.gangs.search import Part
from moorage.moves.staying import why_budgets_refuse, why_gang_stays, why_node_is_kept, why_pod_stays
from moorage.moves.tiers import highest_tier, lifted_gang
from moorage.state.arrays import Mask
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord
from moorage.state.queues.device_quota import claimed_by
from moorage.state.seats import NEVER
from moorage.state.traits import Traits

if TYPE_CHECKING:
    from moorage.moves.quota import Readmission

_GPUS_PER_MILLICORE = 1 / 32_000
_LEAST_SIZE = 1e-4
_SECONDS_TO_START = 60.0


class Scene:
    """It remembers who stays, so make a new one once the cluster has changed outside a trial.

    Budgets count by the turn: one that lets a pod go is full again when that pod's replacement is ready.
    """

    def __init__(
        self,
        cluster: Cluster,
        profile_for: Callable[[str], Profile | None],
        seed: int = 0,
        now: float | None = None,
        *,
        also_stays: Callable[[PodRecord], str] | None = None,
        live: bool = False,
        restarting: Gang | None = None,
        coming: Sequence[Node] = (),
    ) -> None:
        """`now` is a Unix time; without one, it is when the last pod started. `also_stays` adds a caller's reasons."""
        self.cluster, self.seed, self.live = cluster, seed, live
        self.restarting = restarting
        """A gang that may move although it runs only in part."""
        self.coming = coming
        """Nodes that will be there before any move, and may reach a volume that no other does yet."""
        self._profile_for, self._also_stays, self._now = profile_for, also_stays, now
        self._reasons: dict[PodRecord, str] = {}
        self._tiers: dict[Gang, float] = {}
        self._gpus: dict[Traits, float] = {}
        self._expendable: dict[tuple[str, tuple[str, str] | None], set[PodRecord]] = {}

    # Who may move

    def why_stays(self, pod: PodRecord) -> str:
        """As the end of a sentence that begins with its name; empty if it may move. First ask while it is placed."""
        if (reason := self._reasons.get(pod)) is None:
            if pod.gang is None:
                reason = self._reasons[pod] = self._own_reason(pod) or self._joint_reason([pod])
                return reason
            party = self.party(pod)
            own = {each: self._own_reason(each) for each in party}
            shared = next((f"is in a gang with {each.name}, which {why}" for each, why in own.items() if why), "")
            shared = shared or ("" if pod.gang is self.restarting else why_gang_stays(party))
            shared = shared or self._joint_reason(party)
            self._reasons.update({each: why or shared for each, why in own.items()})
            reason = self._reasons[pod]
        return reason

    def let_restart(self, gang: Gang | None) -> None:
        """In place of the one that was `restarting`."""
        for each in filter(None, (self.restarting, gang)):
            for pod in each.seats:
                self._reasons.pop(pod, None)
        self.restarting = gang

    def may_move(self, pod: PodRecord) -> bool:
        return not self.why_stays(pod)

    def why_kept(self, node: str) -> str:
        """Why the node may not be emptied or removed, whatever its pods. Empty if it may."""
        return why_node_is_kept(self.cluster, node)

    def tenants(self, node: str) -> list[PodRecord]:
        """The pods that must move for it to be empty: not its own daemons, nor those that are leaving anyway."""
        pods = self.cluster.pods_on(node)
        return [pod for pod in pods if not (pod.stays_with_its_node or pod.is_terminating or pod.being_preempted)]

    def leaving(self) -> list[PodRecord]:
        """The pods whose room will be free without any move."""
        return [pod for node in self.cluster.nodes.names for pod in self.cluster.pods_on(node) if pod.is_terminating]

    def party(self, pod: PodRecord) -> list[PodRecord]:
        """Those that move at once if it does, itself among them: the placed members of its gang."""
        if pod.gang is None:
            return [pod]
        placed = pod.gang.placed
        return placed if pod in placed else [pod]

    # What it costs

    @property
    def now(self) -> float:
        if self._now is None:
            pods = (pod for node in self.cluster.nodes.names for pod in self.cluster.pods_on(node))
            self._now = max((pod.started for pod in pods if pod.started < NEVER), default=0.0)
        return self._now

    def run_time(self, pod: PodRecord) -> float:
        """In seconds; 0 if it is not known to have started."""
        began = pod.started if pod.started < NEVER else pod.bound_at
        return max(0.0, self.now - began) if began < NEVER else 0.0

    def gpus(self, pod: PodRecord) -> float:
        """Those that it requests or claims."""
        if (gpus := self._gpus.get(pod.traits)) is None:
            gpus = self._gpus[pod.traits] = _gpus_in(pod.traits.demand.requests.items())
        if pod.device_claims and (devices := self.cluster.devices):
            return gpus + _gpus_in(claimed_by(devices, pod))
        return gpus

    def size(self, pod: PodRecord) -> float:
        """In GPUs, with 32 cores as one."""
        return max(self.gpus(pod) + pod.traits.demand.requests.get("cpu", 0) * _GPUS_PER_MILLICORE, _LEAST_SIZE)

    def loss(self, pod: PodRecord) -> float:
        """The work that its eviction loses, in GPU-seconds. Starting costs too, so it is never 0."""
        return self.size(pod) * (self.run_time(pod) + _SECONDS_TO_START)

    # Trying it

    def schedules(self, pod: PodRecord) -> bool:
        return self._profile_for(pod.scheduler_name) is not None

    def profile_of(self, pod: PodRecord) -> Profile:
        """Of a pod that may move, or one that waits for this scheduler."""
        profile = self._profile_for(pod.scheduler_name)
        assert profile
        return profile

    def context_of(self, pod: PodRecord) -> Context:
        return Context(self.cluster, self.profile_of(pod), self.seed)

    def judge(self, pod: PodRecord) -> Judge:
        """Of a pod that is lifted or waits. One that is in place counts against itself, and keeps its devices."""
        return self.profile_of(pod).judge(pod)

    def lift(self, pods: Iterable[PodRecord]) -> None:
        """Within a trial: evict them. Each record then stands for its replacement, kept to its flavor's nodes."""
        for pod in list(pods):
            if pod.gang and pod.gang not in self._tiers:
                self._tiers[pod.gang] = highest_tier(self.cluster, pod.gang)
            if pod.work:
                self._readmission.lift(pod, pod.work)
            else:
                self.cluster.unplace(pod)

    def land(self, pod: PodRecord, node: str) -> bool:
        """Within a trial: place a lifted pod with its volumes and devices, if it passes every filter there."""
        row = self.cluster.nodes.row_of.get(node, NOWHERE)
        if row == NOWHERE or not self.judge(pod).passes(row):
            return False
        self.profile_of(pod).assume(pod, row)
        return True

    def land_gang(self, party: Sequence[PodRecord], within: Mask | None = None) -> bool:
        """Within a trial: place all of a lifted gang where the scheduler would, in no higher tier than it may."""
        placer, part = self.lifted_gang(party)
        return len(part.pods) == len(party) and bool(placer.search(part, within))

    def lifted_gang(self, party: Sequence[PodRecord]) -> tuple[GangPlacer, Part]:
        gang = party[0].gang
        assert gang
        return lifted_gang(self.context_of(party[0]), gang, party, self._tiers[gang])

    # Internals

    @cached_property
    def _readmission(self) -> "Readmission":
        from moorage.moves.quota import Readmission

        assert self.cluster.queues
        return Readmission(self.cluster, self.cluster.queues, live=self.live)

    def _own_reason(self, pod: PodRecord) -> str:
        if reason := why_pod_stays(self.cluster, pod, self.coming):
            return reason
        if self._profile_for(pod.scheduler_name) is None:
            return f"is scheduled by {pod.scheduler_name}"
        return self._job_reason(pod) or (self._also_stays(pod) if self._also_stays else "")

    def _job_reason(self, pod: PodRecord) -> str:
        """Failures are never given back, so of a Job's pods only as many may move as it survives: the cheapest."""
        left, pods = self.cluster.deadlines.evictions_left(pod)
        if len(pods) <= left:
            return ""
        if (key := (pod.namespace, pod.owner)) not in self._expendable:
            running = sorted((each for each in pods if each.node), key=lambda each: (self.loss(each), each.key))
            self._expendable[key] = set(running[: int(left)])
        if pod in self._expendable[key]:
            return ""
        return f"belongs to a Job that would fail after {f'more than {left} evictions' if left else 'an eviction'}"

    def _joint_reason(self, party: Sequence[PodRecord]) -> str:
        if reason := why_budgets_refuse(self.cluster, party):
            return reason
        for work in dict.fromkeys(pod.work for pod in party) if self.cluster.queues else ():
            if work and (reason := self._readmission.why_not(work, [pod for pod in party if pod.work is work])):
                return reason
        return ""


def _gpus_in(amounts: Iterable[tuple[str, int]]) -> float:
    return sum(amount for name, amount in amounts if is_gpu(name))
