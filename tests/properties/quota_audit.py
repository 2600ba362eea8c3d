"""Each project's rules of quota, worked out afresh from plain objects. It imports nothing of the product.

A state is a dict from each running `Work` to the nodes of its pods. A node's pool is its flavor.
"""

from collections import Counter
from itertools import combinations
from math import inf
from typing import NamedTuple

GPU = "nvidia.com/gpu"


class Work(NamedTuple):
    name: str
    queue: str
    pods: int
    gpus: int
    cpu: int
    """With `gpus`, of each pod."""
    priority: int

    def size(self, resource):
        return self.gpus if resource == GPU else self.cpu


def without(state, works):
    return {work: nodes for work, nodes in state.items() if work not in works}


class Audit:
    parent_fields = ()

    def __init__(self, documents):
        nodes = [each for each in documents if each["kind"] == "Node"]
        self.gpus = {each["metadata"]["name"]: int(each["status"]["allocatable"][GPU]) for each in nodes}
        self.pool_of = {each["metadata"]["name"]: each["metadata"]["labels"].get("pool", "") for each in nodes}
        self.pools = sorted(set(self.pool_of.values()))
        queues = (each for each in documents if each["kind"] in ("ClusterQueue", "Cohort", "Queue"))
        self.specs = {each["metadata"]["name"]: each["spec"] for each in queues}
        self.resources = [GPU]

    def parent(self, name):
        return next(filter(None, map(self.specs[name].get, self.parent_fields)), None)

    def path(self, name):
        return [name, *self.path(self.parent(name))] if name else []

    def allocated(self, state, name, pool, resource=GPU):
        below = ((work, nodes) for work, nodes in state.items() if name in self.path(work.queue))
        return sum(work.size(resource) for work, nodes in below for node in nodes if self.pool_of[node] == pool)

    def free(self, state):
        free = Counter(self.gpus)
        for work, nodes in state.items():
            for node in nodes:
                free[node] -= work.gpus
        return free

    def started(self, state, work, pool):
        """The state with the work on the pool's nodes. None if they are too full."""
        free = self.free(state)
        slots = [node for node in free if self.pool_of[node] == pool for _ in range(free[node] // work.gpus)]
        return {**state, work: slots[: work.pods]} if len(slots) >= work.pods else None

    def could_reclaim(self, state, work):
        """Some borrowers whose going would let it start within its entitlement, if there are any."""
        others = [each for each in state if each.queue != work.queue and self.may_take(work, each)]
        for pool in self.pools:
            local = [each for each in others if self.pool_of[state[each][0]] == pool]
            for victims in (chosen for count in range(4) for chosen in combinations(local, count)):
                after = self.started(without(state, victims), work, pool)
                if after is None or not self.is_entitled(after, work, pool) or self.breach(after, work, pool):
                    continue
                if all(self.had_only_borrowed(after, each, work, pool) for each in victims):
                    return pool, victims
        return None

    def had_only_borrowed(self, after, victim, claimant, pool):
        """Its side of the tree still has all that it is entitled to."""
        side = [each for each in self.path(victim.queue) if each not in self.path(claimant.queue)]
        resources = [(name, resource) for name in side for resource in self.resources]
        return all(self.used(after, name, pool, each) >= self.entitled(name, pool, each) for name, each in resources)

    def is_entitled(self, state, work, pool):
        return all(
            self.used(state, name, pool, resource) <= self.entitled(name, pool, resource)
            for name in self.path(work.queue)
            for resource in self.resources
        )

    def is_within_quota(self, state, work):
        """Whether its own queue would borrow nothing for it, in some pool."""
        for node in self.pool_of:
            after, pool = {**state, work: [node] * work.pods}, self.pool_of[node]
            if all(
                self.used(after, work.queue, pool, each) <= self.entitled(work.queue, pool, each)
                for each in self.resources
            ):
                return True
        return False

    def used(self, state, name, pool, resource):
        return self.allocated(state, name, pool, resource)

    def needs(self, state, work, pool, victims, victim):
        """Whether the work could not have started as well with this victim left."""
        after = self.started(without(state, set(victims) - {victim}), work, pool)
        return after is None or bool(self.breach(after, work, pool)) or not self.is_entitled(after, work, pool)


class KueueAudit(Audit):
    parent_fields = ("cohortName", "parentName")

    def __init__(self, documents):
        super().__init__(documents)
        self.quotas = {
            (name, flavor["name"], each["name"]): each
            for name, spec in self.specs.items()
            for group in spec["resourceGroups"]
            for flavor in group["flavors"]
            for each in flavor["resources"]
        }
        self.resources = sorted({resource for _, _, resource in self.quotas})

    def children(self, name):
        return [each for each in self.specs if self.parent(each) == name]

    def entitled(self, name, *account):
        lent = (self.entitled(each, *account) - self.kept(each, *account) for each in self.children(name))
        return self.quotas.get((name, *account), {}).get("nominalQuota", 0) + sum(lent)

    def kept(self, name, *account):
        return max(0, self.entitled(name, *account) - self.quotas.get((name, *account), {}).get("lendingLimit", inf))

    def used(self, state, name, *account):
        if not (children := self.children(name)):
            return self.allocated(state, name, *account)
        return sum(max(0, self.used(state, each, *account) - self.kept(each, *account)) for each in children)

    def breach(self, state, work, pool):
        for resource in self.resources:
            for name in self.path(work.queue):
                limit = self.quotas.get((name, pool, resource), {}).get(
                    "borrowingLimit", inf if self.parent(name) else 0
                )
                used = self.used(state, name, pool, resource)
                if used > self.entitled(name, pool, resource) + limit:
                    return f"{name} uses {used} {resource} of {pool}"
                if used <= self.kept(name, pool, resource):
                    break
        return None

    def may_take(self, work, victim):
        policy = self.specs[work.queue]["preemption"]["reclaimWithinCohort"]
        is_allowed = policy == "Any" or (policy == "LowerPriority" and victim.priority < work.priority)
        return is_allowed and self.path(work.queue)[-1] == self.path(victim.queue)[-1]

    def may_evict(self, work, victim):
        if victim.queue != work.queue:
            return self.may_take(work, victim)
        margin = {"Never": inf, "LowerPriority": 1, "LowerOrNewerEqualPriority": 0}
        return work.priority - victim.priority >= margin[self.specs[work.queue]["preemption"]["withinClusterQueue"]]


class VolcanoAudit(Audit):
    parent_fields = ("parent",)

    def entitled(self, name, pool, resource):
        """Where queues have only weights, this audit takes none to be sure of anything."""
        return self.specs[name].get("deserved", {}).get(resource, 0)

    def breach(self, state, work, pool):
        for name in self.path(work.queue):
            if (used := self.allocated(state, name, pool)) > self.specs[name].get("capability", {}).get(GPU, inf):
                return f"{name} uses {used} GPUs"
        return None

    def may_take(self, work, victim):
        return self.specs[victim.queue]["reclaimable"]

    def may_evict(self, work, victim):
        return victim.priority < work.priority if victim.queue == work.queue else self.may_take(work, victim)


class KaiAudit(Audit):
    parent_fields = ("parentQueue",)

    def entitled(self, name, pool, resource):
        return self.specs[name]["resources"]["gpu"]["quota"]

    def breach(self, state, work, pool):
        protected = {each: nodes for each, nodes in state.items() if each.priority >= 100}
        for name in self.path(work.queue):
            terms = self.specs[name]["resources"]["gpu"]
            if 0 <= terms["limit"] < (used := self.allocated(state, name, pool)):
                return f"{name} uses {used} GPUs"
            if (used := self.allocated(protected, name, pool)) > terms["quota"]:
                return f"{name} has {used} GPUs that cannot be reclaimed"
        return None

    def may_take(self, work, victim):
        return victim.priority < 100

    def may_evict(self, work, victim):
        return victim.priority < (min(100, work.priority) if victim.queue == work.queue else 100)
