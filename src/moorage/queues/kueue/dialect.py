"""Kueue's answers to the engine's questions."""

from collections.abc import Collection, Iterator, Sequence
from math import inf

from moorage.api.queues.model import Account, Amounts
from moorage.queues.dialect import Dialect, Figures, Kept, Way
from moorage.queues.kueue.claim import Claim, charged, policy_of
from moorage.queues.kueue.classical import ClassicalClaim
from moorage.queues.kueue.fair import FairClaim
from moorage.queues.kueue.flavors import FlavorSearch, Mode, Pick, choices_in, plain_distance
from moorage.queues.kueue.pod_sets import AskReader, Asks, flavors_of, request_of
from moorage.queues.kueue.reasons import reason_for
from moorage.queues.kueue.shares import Shares, borrows_anything
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.state.queues.tree import Queue


class KueueDialect(Dialect):
    def __init__(self, queues: Queues) -> None:
        super().__init__(queues)
        self._asks, self._shares = AskReader(queues), Shares(queues)

    def ways(self, work: Work, pods: Sequence[PodRecord]) -> Iterator[Way]:
        wanted = self._asks.of(work, pods)
        first, distance = wanted.first, plain_distance(work.queue, wanted)
        if first and distance is None:
            first = self._search(work, wanted).kueues_way()
        elif first and distance:
            first = Way(first.flavors, first.request, borrows=True)
        if first:
            yield first
            if wanted.has_choice:
                yield from self._search(work, wanted).other_ways(first)

    def why_not(self, work: Work, pods: Sequence[PodRecord]) -> str:
        wanted = self._asks.of(work, pods)
        return reason_for(work.queue, wanted, self._search(work, wanted))

    def candidates(self, work: Work, way: Way) -> Sequence[Work]:
        """For nodes every account of the request is contested, as in Kueue's topology-aware scheduling."""
        candidates = self._claim(work, way.request, way.request.keys()).candidates()
        return list(dict.fromkeys((*way.victims, *candidates)))

    def allows(self, work: Work, way: Way, victims: Sequence[Work]) -> bool:
        request, queue = way.request, work.queue
        if not victims:
            return queue.has_room_for(request)
        if set(victims) == set(way.victims):
            # Kueue spares victims without asking again whether the rest could have gone alone.
            with self.queues.without(victims):
                return queue.has_room_for(request)
        short = [account for account, amount in request.items() if amount > queue.available(account)]
        for contested in (request.keys(), short) if short else (request.keys(),):
            claim = self._claim(work, request, contested)
            # A queue gives up work only while it borrows, so taking its largest last allows the most.
            by_size = sorted(victims, key=lambda each: [each.usage.get(account, 0) for account in short or request])
            if claim.allows(by_size) or claim.allows(sorted(victims, key=claim.order)):
                return True
        return False

    def share(self, queue: Queue) -> float:
        share = self._shares.of(queue)
        return inf if share.is_weightless else share.value / 1000

    def rank(self, work: Work, pods: Sequence[PodRecord]) -> tuple[float, ...]:
        return self.nominate(work, pods)[0]

    def nominate(self, work: Work, pods: Sequence[PodRecord]) -> tuple[tuple[float, ...], Way | Kept | None]:
        queue, seniority = work.queue, (-work.terms.priority, work.terms.created)
        if queue.parent is None or queue.problem:
            return (0, *seniority), None
        wanted = self._asks.of(work, pods)
        way, kept = wanted.first, None
        if (distance := plain_distance(queue, wanted)) is not None and way:
            request = way.request
        else:
            picks = self._search(work, wanted).scan() if way else []
            choices = choices_in(picks)
            distance, request = max((each.distance for each in picks), default=0), request_of(choices)
            is_whole = way is not None and len(picks) == len(wanted.asks)
            way = Way(flavors_of(choices), request) if is_whole and queue.has_room_for(request) else None
            if is_whole and any(each.grade.mode is Mode.LACKS_VICTIMS for each in picks):
                kept = _kept(queue, picks)
        if way and distance:
            way = Way(way.flavors, request, borrows=True)
        if not self.queues.configuration.strategies:
            return (distance, *seniority), way or kept
        rank = list[float]()
        with charged(queue, request):
            for member in reversed(queue.path[:-1]):
                rank += any(map(member.borrowed, request)), *self._shares.of(member)
        return (*rank, 0, *seniority), way or kept

    def kept_for(self, work: Work, pods: Sequence[PodRecord]) -> Kept | None:
        wanted = self._asks.of(work, pods)
        picks = self._search(work, wanted).scan() if wanted.first else []
        return _kept(work.queue, picks) if picks and len(picks) == len(wanted.asks) else None

    def may_go_again(self, queue: Queue, rank: tuple[float, ...]) -> bool:
        """Kueue takes one head from each queue in a cycle, and so lends quota that the next head takes straight back.

        Such a head goes at once here, which spares the borrower a start and an eviction.
        """
        if queue.parent is None or queue.children:
            return True
        reclaims = policy_of(queue).preemption.reclaim_within_cohort == "Any"
        return reclaims and not (rank and self.among_siblings(queue, rank)[0])

    def among_siblings(self, queue: Queue, rank: tuple[float, ...]) -> tuple[float, ...]:
        return rank[3 * (len(queue.path) - 2) :] if self.queues.configuration.strategies else rank

    def is_news(self, work: Work) -> bool:
        """Demand counts for nothing, and other queues can evict only what is borrowed."""
        return bool(work.charges) and any(map(borrows_anything, work.queue.path))

    def figures(self, queue: Queue) -> list[Figures]:
        accounts = {*queue.spec.quotas}
        accounts.update(each for table in (queue.total, queue.allocated) for each, amount in table.items() if amount)
        return [
            Figures(
                each,
                reserved=queue.kept[each],
                entitled=queue.total[each],
                ceiling=queue.potential(each),
                used=queue.used[each],
                borrowed=queue.borrowed(each),
            )
            for each in sorted(accounts)
        ]

    def _search(self, work: Work, wanted: Asks) -> FlavorSearch:
        return FlavorSearch(work, wanted.asks, self._claim, is_fair=bool(self.queues.configuration.strategies))

    def _claim(self, work: Work, request: Amounts, contested: Collection[Account]) -> Claim:
        if strategies := self.queues.configuration.strategies:
            return FairClaim(work, request, contested, self._shares, strategies)
        return ClassicalClaim(work, request, contested)


def _kept(queue: Queue, picks: Sequence[Pick]) -> Kept | None:
    """A queue that can always reclaim needs nothing kept. Nor does work that lacks only nodes keep a loan."""
    if policy_of(queue).preemption.reclaim_within_cohort == "Any":
        return None
    choices, borrows = choices_in(picks), any(each.distance for each in picks)
    request = request_of(choices)
    if (fits := queue.has_room_for(request)) and borrows:
        return None
    amounts: Amounts = {}
    for account, amount in request.items():
        quota = queue.quota(account)
        beyond = quota.borrowing_limit if borrows else 0
        most = amount if beyond is None else quota.nominal + beyond - queue.used[account]
        amounts[account] = max(0, min(amount, most))
    return Kept(flavors_of(choices), amounts, fits)
