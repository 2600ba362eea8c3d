"""The quota that Kueue's running work keeps for the pods that it has lost, and for its later stages."""

from collections import Counter
from operator import attrgetter

from moorage.api.queues.model import Amounts, account_of
from moorage.api.selectors import as_integer
from moorage.queues.kueue.stages import LaterPods, unstarted_roles
from moorage.state.pods import Gang, Work
from moorage.state.queues.device_quota import with_surcharge
from moorage.state.queues.queues import Queues
from moorage.state.queues.templates import charged_requests

_NAME = attrgetter("name")


def vacant_quota(queues: Queues, work: Work) -> Amounts:
    """A replacement that has yet to be made is taken to be like most of the pods that run."""
    if work.queue.key.project != "kueue" or work.terms.is_inherited or not work.charges:
        return {}
    total: Amounts = {}
    for gang in dict.fromkeys(pod.gang for pod in work.charges if pod.gang):
        later = list(unstarted_roles(gang, work.charges))
        for each in later:
            for account, amount in _quota_of(queues, work, each).items():
                total[account] = total.get(account, 0) + amount
        unstarted = {each.pod_set for each in later}
        vacancies = _size_of(gang, unstarted) - sum(pod in work.charges for pod in gang.seats)
        if vacancies <= 0 or not (running := [pod for pod in gang.placed if pod in work.charges]):
            continue
        running.sort(key=lambda pod: (gang.seats[pod].rank, pod.name), reverse=True)
        sizes = {pod: frozenset(queues.requests_of(pod).items()) for pod in running}
        counts = Counter(sizes.values())
        typical = max(running, key=lambda pod: counts[sizes[pod]])
        by_set = {work.pods[pod]: pod for pod in running}
        waiting = sorted((pod for pod in gang.seats if pod.work is work and pod not in work.charges), key=_NAME)
        waiting = [pod for pod in waiting if work.pods[pod] not in unstarted]
        for pod in (waiting + [typical] * vacancies)[:vacancies]:
            flavors = queues.flavors_of(by_set.get(work.pods[pod], typical))
            for account, amount in queues.amounts(work, pod, flavors).items():
                total[account] = total.get(account, 0) + amount
    return total


def _quota_of(queues: Queues, work: Work, later: LaterPods) -> Amounts:
    """In the flavors that it was admitted with. If those are forgotten, in those that it runs in, or else the first."""
    admitted = work.terms.admission.flavors if work.terms.admission else work.flavors
    flavors = {resource: flavor for pod in work.charges for resource, flavor in queues.flavors_of(pod).items()}
    flavors.update(admitted.get(later.pod_set, {}))
    surcharge = queues.surcharge_for(work, later.traits, later.claims)
    requests, amounts = with_surcharge(charged_requests(work, later.traits.demand), surcharge), Amounts()
    for group in work.queue.spec.groups:
        resources = sorted(group.resources, key=lambda each: each not in admitted.get(later.pod_set, ()))
        for flavor in [*(flavors[each] for each in resources if each in flavors), *group.flavors][:1]:
            amounts |= {
                account_of(flavor, each): requests[each] * later.number for each in resources if each in requests
            }
    return amounts


def _size_of(gang: Gang, unstarted: set[str]) -> int:
    """How many pods it should have now. What it has grown by since it started was never admitted."""
    if (spec := gang.spec) is None:
        return 0
    size = spec.minimum - len(gang.succeeded) if spec.remaining is None else min(spec.minimum, spec.remaining)
    size -= sum(count for role, count in spec.role_minimums.items() if role.lower() in unstarted)
    if size <= sum(bool(pod.node) for pod in gang.seats):
        return size
    seals = {seat.seal for seat in gang.seats.values()}
    return min(size, max(filter(None, (as_integer(seal.partition("/")[0]) for seal in seals)), default=size))
