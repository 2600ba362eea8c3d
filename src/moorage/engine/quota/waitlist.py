"""Work that its queue could not start, filed so that a change finds what it could help.

Work that asks for the same in one queue is a *party*, and only its foremost is ever called. A call puts it back in
line, still parked. When its turn comes it is asked whether anything is new for it, and only then is it tried.

Parties that differ only in what is nothing to their queue, such as images and run times, are *kin*. A change of quota
is put to one of them, and calls only those to which it offers something new.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence

from moorage.api.run_times import UNSTATED
from moorage.engine.parking.waiting_line import WaitingLine
from moorage.engine.quota.gang_room import may_hold
from moorage.engine.quota.line import InOrder, Line, place_of
from moorage.engine.quota.turn import Turn
from moorage.engine.quota.urgency import MostUrgent, evicts_by_age
from moorage.engine.quota.verdict import Verdict, hopes_in, unheld
from moorage.engine.units import Unit
from moorage.queues.kueue.stages import LaterPods, later_pods
from moorage.state.changes import Cause, Change
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.state.queues.templates import charged_requests
from moorage.state.queues.tree import Queue
from moorage.state.seats import NEVER

_REPLACEMENT_SECONDS = 5
_FEW_PARTIES, _REST_SECONDS_PER_PARTY = 50, 0.002


class Party:
    """With what its last attempt found."""

    def __init__(self, key: Hashable, turn: Turn, units: InOrder) -> None:
        self.key, self.queue, self.root = key, turn.work.queue, turn.work.queue.root
        self.means, self.dialect = turn.means, turn.dialect
        self.kin = None if key is turn.unit else _kin_of(turn.means.queues, turn.unit, turn.work, key)
        self.units = units
        self.hopes: set[Hashable] = set()
        self.obstacle = self.message = ""
        self.stamp: object = None
        """While the cluster has the same, another attempt would find the same."""
        self.awaited: Sequence[PodRecord] = ()
        """It holds room that these have yet to leave."""
        self.was_refused = False
        self.openings: set[str] = set()
        self.has_heard_of_quota = False
        """Otherwise it was called only for its `openings`."""
        self.is_due = False
        """If it has quota it is tried, whatever else is known."""


class Waitlist:
    def __init__(self, cluster: Cluster, line: Line, leaving: Iterable[PodRecord], urgency: WaitingLine | None) -> None:
        self.has_news = False
        self.now: float | None = None
        """None unless weighing takes time that other pods have to wait for."""
        self._rests_until = 0.0
        self._just_put_off: list[tuple[Queue, str]] = []
        self._put_off: deque[tuple[float, Queue, str]] = deque()
        """When to take note of a departure, with its queue and its node."""
        self._cluster, self._line, self._leaving, self._urgency = cluster, line, leaving, urgency
        self.parties: dict[Hashable, Party] = {}
        self._party_of: dict[Unit, Party] = {}
        self._by_root: dict[Queue, dict[Party, None]] = {}
        self._cramped: dict[Party, None] = {}
        """Those that lack only nodes, or await their victims."""
        self._called: dict[Party, None] = {}
        self._freed: dict[Queue, None] = {}
        self._stirred: dict[Queue, None] = {}
        self._openings: set[str] = set()

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._party_of

    # Coming and going

    def add(self, turn: Turn, verdict: Verdict, hopes: set[Hashable], obstacle: str = "", message: str = "") -> None:
        unit, key = turn.unit, self._key(turn.unit, turn.work, has_quota=bool(hopes))
        if (party := self.parties.get(key)) is None:
            units = MostUrgent(self._cluster, self._urgency, turn.work.queue) if self._urgency else InOrder()
            party = self.parties[key] = Party(key, turn, units)
            self._by_root.setdefault(party.root, {})[party] = None
        party.hopes = hopes
        party.obstacle, party.message, party.stamp = obstacle, message, self._stamp()
        party.awaited, party.was_refused = verdict.awaited, verdict.was_refused
        self._settle(party)
        self._called.pop(party, None)
        party.units.add(unit, place_of(unit, turn.work))
        self._party_of[unit] = party

    def join_its_like(self, unit: Unit, work: Work) -> str:
        """If a lone pod just like it has failed, and nothing has changed since, returns that one's message."""
        party, place = self.parties.get(self._key(unit, work)), place_of(unit, work)
        if party is None or party.stamp != self._stamp() or not party.message:
            return ""
        if (first := party.units.first()) is None or place < party.units.places[first]:
            return ""
        party.units.add(unit, place)
        self._party_of[unit] = party
        return party.message

    def remove(self, unit: Unit) -> None:
        """The next of its party is called: it may fare as well, or be the only one left to watch the nodes."""
        if (party := self._party_of.pop(unit, None)) is None:
            return
        party.units.remove(unit)
        if party.units.places:
            party.is_due = self.has_news = True
            self._called[party] = None
            return
        del self.parties[party.key], self._by_root[party.root][party]
        if not self._by_root[party.root]:
            del self._by_root[party.root]
        self._cramped.pop(party, None)
        self._called.pop(party, None)

    # What happened

    def note(self, change: Change) -> None:
        if change.cause is Cause.POD_LEFT and (pod := change.pod) and pod.work:
            if self.now is not None and _may_be_replaced(pod, pod.work):
                self._just_put_off.append((pod.work.queue, change.node))
                return
            self.note_freed(pod.work.queue)
        if change.node and self._cramped:
            self._openings.add(change.node)
            self.has_news = True

    def keep_time(self, now: float) -> None:
        self.now = now
        while self._just_put_off:
            self._put_off.append((now + _REPLACEMENT_SECONDS, *self._just_put_off.pop()))
        while self._put_off and self._put_off[0][0] <= now:
            _, queue, node = self._put_off.popleft()
            self.note_freed(queue)
            self._openings.add(node)

    def note_freed(self, queue: Queue) -> None:
        self._freed[queue.root], self.has_news = None, True

    def note_node(self, name: str) -> None:
        self.note(Change(Cause.NODE, name))
        # Where the tree has no quota of its own to share out, it shares the nodes.
        self._stirred.update((root, None) for root in self._by_root if root.key.project != "kueue")

    def stir(self, queue: Queue) -> None:
        """Work has come, gone or started. That moves shares and makes borrowers, but frees nothing.

        A root stands for its whole tree.
        """
        self._stirred[queue] = None

    def call_everyone(self) -> None:
        """An edit may also have moved their queues to other trees."""
        self._by_root = {}
        for party in self.parties.values():
            party.root, party.is_due, party.stamp = party.queue.root, True, None
            self._by_root.setdefault(party.root, {})[party] = None
            self._called[party], self.has_news = None, True

    # Whom it helps

    def call(self) -> None:
        called, self._called, self.has_news = self._called, {}, False
        for root in self._freed:
            # Where there is one pool, more quota is no direct help to those who lack only nodes.
            has_flavors = root.key.project == "kueue"
            called.update((each, None) for each in self._by_root.get(root, ()) if has_flavors or not each.hopes)
            if not has_flavors:
                self._stirred[root] = None
        answers: dict[Hashable, set[Hashable]] = {}
        called = {party: None for party in called if self._may_have_more(party, answers)}
        for party in called:
            party.has_heard_of_quota = True
        for party in self._cramped if self._openings else ():
            roomy = [] if party.awaited else self._roomy(party, self._openings)
            if party.awaited or roomy:
                party.openings.update(roomy)
                called[party] = None
        self._freed, self._openings = {}, set()
        for party in called:
            if (unit := party.units.first()) and not self._awaits_victims(party, unit):
                self._line.recall(unit)

    def _may_have_more(self, party: Party, answers: dict[Hashable, set[Hashable]]) -> bool:
        """Whether its queue may offer it more than it knows of. The `answers` are those that its kin were given."""
        if party.kin is None or party.is_due or party.obstacle or party.awaited:
            return True
        unit = party.units.first()
        if unit is None or (work := unit.pods[0].work) is None:
            return True
        grudges = party.means.grudges.evictors_of(work)
        # A head keeps quota only from work that ranks behind it, which age may decide.
        age = unit if party.means.keepers.refused else work.created if evicts_by_age(work.queue) else None
        question = party.kin, age, *grudges
        if (hopes := answers.get(question)) is None:
            try:
                turn = Turn(party.means, party.dialect, unit, work)
                with unheld(turn):
                    hopes = answers[question] = hopes_in(turn, turn.all_offers())
            except Exception:
                return True  # The attempt will meet it too, and report it on the pod.
        if hopes and (party.was_refused or not hopes <= party.hopes):
            return True
        party.hopes = hopes
        if not hopes:
            self._cramped.pop(party, None)
        return False

    def call_the_stirred(self) -> bool:
        """For when the line is empty, so that a burst of arrivals is weighed once."""
        if self.now is not None and self.now < self._rests_until:
            return False
        queues, self._stirred = self._stirred, {}
        near = (party for root in dict.fromkeys(each.root for each in queues) for party in self._by_root.get(root, ()))
        stirred = [party for party in near if party.root in queues or party.queue in queues]
        if self.now is not None and len(stirred) > _FEW_PARTIES:
            self._rests_until = self.now + len(stirred) * _REST_SECONDS_PER_PARTY
        self._called.update(dict.fromkeys(stirred))
        self.has_news |= bool(stirred)
        return bool(stirred)

    @property
    def next_timer(self) -> float:
        is_resting = self._stirred and self.now is not None and self.now < self._rests_until
        return min(self._rests_until if is_resting else NEVER, self._put_off[0][0] if self._put_off else NEVER)

    def is_helped(self, turn: Turn) -> bool:
        unit, party = turn.unit, self._party_of.get(turn.unit)
        if party is None:
            return False
        if party.awaited or party.obstacle != turn.obstacle():
            return True
        if party.obstacle:
            return False
        row_of = self._cluster.nodes.row_of
        rows = [row_of[node] for node in self._roomy(party, party.openings)]
        if rows and not may_hold(self._cluster, unit, rows, party.hopes, self._leaving):
            rows = []
        if not (rows or party.has_heard_of_quota):
            party.openings = set()  # Others have taken the room.
            return False
        with unheld(turn):
            offers = turn.all_offers()
            if offers and (party.is_due or party.was_refused):
                return True
            hopes, known = hopes_in(turn, offers), party.hopes
        if not hopes <= known:
            return True
        party.hopes = hopes
        for offer in offers if rows else ():
            with turn.means.flavoring.supposing(unit.pods, offer.way.flavors):
                if any(unit.profile.judge(pod).could_ever_pass()[rows].any() for pod in _samples(unit)):
                    return True
        self._settle(party)
        return False

    def _settle(self, party: Party) -> None:
        party.openings, party.is_due, party.has_heard_of_quota = set(), False, False
        if party.hopes or party.awaited:
            self._cramped[party] = None
        else:
            self._cramped.pop(party, None)

    def _awaits_victims(self, party: Party, unit: Unit) -> bool:
        if not party.awaited or party.is_due:
            return False
        held, row_of = [pod.held_on for pod in unit.pods if pod.hold], self._cluster.nodes.row_of
        is_intact = bool(held) and all(node in row_of for node in held)
        # A record is replaced when its pod starts to terminate, so they are known by their uids.
        leaving = {(pod.key, pod.uid) for pod in self._leaving}
        return is_intact and any((pod.key, pod.uid) in leaving for pod in party.awaited)

    def _roomy(self, party: Party, nodes: Iterable[str]) -> list[str]:
        """Those with the resources for one of its pods, if all that it might evict were gone."""
        cluster, unit, roomy = self._cluster, party.units.first(), []
        assert unit
        samples = _samples(unit)
        for node in nodes:
            if (row := cluster.nodes.row_of.get(node)) is None:
                continue
            for pod in samples:
                gone = [
                    each.traits.demand.requests
                    for each in cluster.pods_on(node)
                    if each.being_preempted or (each.work in party.hopes if each.work else each.priority < pod.priority)
                ]
                if all(
                    cluster.resources.of(name).exact_free[row] + sum(each.get(name, 0) for each in gone) >= amount
                    for name, amount in pod.traits.demand.requests.items()
                ):
                    roomy.append(node)
                    break
        return roomy

    def _stamp(self) -> object:
        cluster = self._cluster
        return cluster.log.cursor(), cluster.epoch, cluster.queues and cluster.queues.demand_version

    def _key(self, unit: Unit, work: Work, *, has_quota: bool = False) -> Hashable:
        gang, terms, shapes = unit.gang, work.terms, self._cluster.shapes
        if any(pod.allocates or pod.hold or pod.work is not work for pod in unit.pods) or (
            gang and (gang.placed or work.charges)
        ):
            return unit
        pods: dict[Hashable, int] = {}
        for pod in unit.pods:
            family = shapes.family_of(pod)
            sort: Hashable = (
                pod.traits.plain or pod.traits,
                pod.priority,
                pod.may_preempt,
                family.selected_by,
                family.own_matches,
            )
            if shapes.ask_of and self._cluster.queues:
                sort = sort, shapes.ask_of(pod), self._cluster.queues.surcharges.get(pod)
            pods[sort] = pods.get(sort, 0) + 1
        standing = work.queue, terms.priority, terms.local_queue, terms.is_active, terms.is_protected
        # How long it runs decides which reserved room it may borrow, and is nothing to the quota.
        run_terms = unit.pods[0].terms if has_quota else UNSTATED
        return unit.profile, standing, run_terms, frozenset(pods.items()), gang and repr(gang.spec), _unseen(unit, work)


def _kin_of(queues: Queues, unit: Unit, work: Work, key: Hashable) -> Hashable:
    """All that its offers depend on. Which part of a gang with spares may start depends on much more."""
    if unit.gang and unit.gang.spec and len(unit.pods) > unit.gang.spec.minimum:
        return key
    asks = Counter[Hashable]()
    for pod in unit.pods:
        traits = pod.traits.plain or pod.traits
        requests = frozenset(queues.requests_of(pod).items())
        asks[work.pods[pod], requests, traits.node_choice, traits.tolerations, pod.may_preempt] += 1
    return (
        unit.profile,
        work.queue,
        work.priority,
        work.terms.is_protected,
        frozenset(asks.items()),
        _unseen(unit, work),
    )


def _unseen(unit: Unit, work: Work) -> Hashable:
    """Where Kueue charges more or less than its pods ask for: later stages, and containers that no template has."""
    if work.queue.project != "kueue":
        return None
    templated = (pod for pod in unit.pods if pod.traits.demand.templated and pod.work is work)
    sorts = [LaterPods(work.pods[pod], pod.traits, 1, ()) for pod in templated]
    if unit.gang and all(pod.work is work for pod in unit.pods):
        sorts += later_pods(work, unit.pods)
    return tuple(
        (
            pod_set,
            number,
            claims,
            *charged_requests(work, traits.demand).items(),
            traits.node_choice,
            traits.tolerations,
        )
        for pod_set, traits, number, claims in sorts
    )


def _may_be_replaced(pod: PodRecord, work: Work) -> bool:
    """Kueue's work keeps its quota from pod to pod, so a controller is given a moment to make the next."""
    if not pod.node or pod.being_preempted or work.queue.key.project != "kueue":
        return False
    return any(each is not pod and each.node and not each.is_terminating for each in work.charges)


def _samples(unit: Unit) -> Sequence[PodRecord]:
    return list({pod.traits: pod for pod in unit.pods}.values())
