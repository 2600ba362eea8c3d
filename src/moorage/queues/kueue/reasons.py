"""Why a ClusterQueue admits a work in no way, in figures."""

from collections.abc import Iterator

from moorage.api.quantity import format_amount
from moorage.api.queues.model import Account, Amounts
from moorage.queues.kueue.claim import policy_of
from moorage.queues.kueue.flavors import FlavorSearch, Mode
from moorage.queues.kueue.pod_sets import Ask, Asks, Choice, request_of
from moorage.state.queues.tree import Queue

_MOST_FLAVORS = 4


def reason_for(queue: Queue, wanted: Asks, search: FlavorSearch) -> str:
    if wanted.uncovered:
        return f"{queue.key} has no quota for {', '.join(wanted.uncovered)}, which its coveredResources must list"
    choices: list[Choice] = []
    for ask in wanted.asks:
        taken = request_of(choices)
        open_flavors = (each for each in ask.flavors if each not in ask.barred)
        flavor = next((each for each in open_flavors if not any(_shortages(queue, ask, each, taken))), None)
        if flavor is None:
            has_several = any(each.pod_set != ask.pod_set for each in wanted.asks)
            subject = f"pod set {ask.pod_set}" if has_several else "it"
            return f"{queue.key} cannot admit {subject}: {_by_flavor(queue, ask, taken, search)}"
        choices.append((ask, flavor))
    return f"{queue.key} cannot admit it: its flavorFungibility prefers a flavor in which no evictions make room"


def _shortages(queue: Queue, ask: Ask, flavor: str, taken: Amounts) -> Iterator[tuple[Account, int]]:
    for resource, amount in ask.amounts.items():
        account = Account(flavor, resource)
        if (needed := amount + taken.get(account, 0)) > queue.available(account):
            yield account, needed


def _by_flavor(queue: Queue, ask: Ask, taken: Amounts, search: FlavorSearch) -> str:
    parts = []
    for flavor in sorted(ask.flavors, key=ask.barred.__contains__)[:_MOST_FLAVORS]:
        if flavor in ask.barred:
            parts.append(f"flavor {flavor} {ask.barred[flavor]}")
            continue
        short = list(_shortages(queue, ask, flavor, taken))
        account, needed = max(short, key=lambda each: (each[1] > queue.potential(each[0]), search.grade(*each).mode))
        parts.append(_shortage(queue, account, needed, search.grade(account, needed).mode))
    if rest := len(ask.flavors) - len(parts):
        parts.append(f"and likewise in {rest} more")
    return "; ".join(parts) or "its resource group lists no flavor"


def _shortage(queue: Queue, account: Account, needed: int, mode: Mode) -> str:
    def figure(amount: int) -> str:
        return format_amount(account.resource, max(0, amount))

    need = f"it needs {figure(needed)} {account.resource} in flavor {account.flavor}"
    if needed > (ceiling := queue.potential(account)):
        return f"{need}, and the quota can never be more than {figure(ceiling)}"
    standing = f"{figure(queue.used[account])} used of a quota of {figure(queue.total[account])}"
    if ceiling > queue.total[account]:
        standing += f", up to {figure(ceiling)} by borrowing"
    return f"{need}, and {figure(queue.available(account))} is free ({standing}){_about_victims(queue, mode)}"


def _about_victims(queue: Queue, mode: Mode) -> str:
    preemption = policy_of(queue).preemption
    if preemption.within_cluster_queue == preemption.reclaim_within_cohort == "Never":
        return ""
    if mode is Mode.IMPOSSIBLE:
        return ", and it may not evict for more than its quota"
    return ", and the evictions that its policy allows would not admit it"
