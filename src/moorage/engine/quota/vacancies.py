"""The quota that Kueue's running work keeps for the pods that it has lost. It follows from the pods alone."""

from collections import Counter
from operator import attrgetter

from moorage.api.queues.model import Amounts
from moorage.api.selectors import as_integer
from moorage.state.pods import Gang, Work
from moorage.state.queues.queues import Queues

_NAME = attrgetter("name")


def vacant_quota(queues: Queues, work: Work) -> Amounts:
    """A replacement that has yet to be made is taken to be like most of the pods that run."""
    if work.queue.key.project != "kueue" or work.terms.is_inherited or not work.charges:
        return {}
    total: Amounts = {}
    for gang in dict.fromkeys(pod.gang for pod in work.charges if pod.gang):
        vacancies = _size_of(gang) - sum(pod in work.charges for pod in gang.seats)
        if vacancies <= 0 or not (running := [pod for pod in gang.placed if pod in work.charges]):
            continue
        running.sort(key=lambda pod: (gang.seats[pod].rank, pod.name), reverse=True)
        sizes = {pod: frozenset(pod.traits.demand.requests.items()) for pod in running}
        counts = Counter(sizes.values())
        typical = max(running, key=lambda pod: counts[sizes[pod]])
        by_set = {work.pods[pod]: pod for pod in running}
        waiting = sorted((pod for pod in gang.seats if pod.work is work and pod not in work.charges), key=_NAME)
        for pod in (waiting + [typical] * vacancies)[:vacancies]:
            flavors = queues.flavors_of(by_set.get(work.pods[pod], typical))
            for account, amount in queues.amounts(work, pod, flavors).items():
                total[account] = total.get(account, 0) + amount
    return total


def _size_of(gang: Gang) -> int:
    """How many pods it should have now. What it has grown by since it started was never admitted."""
    if (spec := gang.spec) is None:
        return 0
    size = spec.minimum - len(gang.succeeded) if spec.remaining is None else min(spec.minimum, spec.remaining)
    if size <= sum(bool(pod.node) for pod in gang.seats):
        return size
    seals = {seat.seal for seat in gang.seats.values()}
    return min(size, max(filter(None, (as_integer(seal.partition("/")[0]) for seal in seals)), default=size))
