"""One try at placing a workload on a given set of allowed clusters.

Each member's room starts as an upper bound. The replicas are divided, and each share is proved by placing its pods on
the member's nodes. A member that takes fewer has its room lowered to what it took, and the division is made again.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.fleet.decide.decision import Decision, Figures, PlacedPod, Situation
from moorage.fleet.decide.divider import Division, as_much_as_fits, divide, floor_of, replicate
from moorage.fleet.decide.member import Member, trials
from moorage.fleet.decide.problem import Offer, Problem, Shares
from moorage.fleet.decide.programme import best_routing
from moorage.fleet.decide.sites import Sites, hourly_cost
from moorage.fleet.decide.storage import StorageOffer, StoragePrices, storage_offer
from moorage.fleet.decide.webster import breaks_ties_descending, webster
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.model import Objective, Policy, Spread

MemberOf = Callable[[str], Member]


class _WholeGang(Spread, frozen=True):
    def __str__(self) -> str:
        return "limit of one cluster for a gang"


class _WholeIndexes(Spread, frozen=True):
    def __str__(self) -> str:
        return "limit of one cluster for an Indexed Job"


class Attempt:
    """An offer's room only ever falls, so dividing and proving in turn comes to an end."""

    def __init__(
        self,
        workload: Workload,
        situation: Situation,
        sites: Sites,
        member_of: MemberOf,
        tiers: Mapping[str, int],
        refused: Mapping[str, str],
    ) -> None:
        self._workload, self._situation, self._sites, self._member_of = workload, situation, sites, member_of
        self._refused = dict(refused)
        self._obstacles: dict[str, str] = {}
        self._descending = breaks_ties_descending(workload.source.metadata.uid)
        self.policy = _effective_policy(workload, has_started=situation.has_started)
        self.replicas = self._replicas()
        if situation.pinned and self.policy.strategy != "Replicate":
            self._leave_out(situation.pinned)
        if situation.has_started:
            self._refused |= {name: "did not start it" for name in tiers if name not in situation.present}
            tiers = {name: tier for name, tier in tiers.items() if name in situation.present}
        self._weights = self.policy.weights_of(sites.by_name)
        storage = {name: self._storage_in(name) for name in tiers}
        self._storage_prices = StoragePrices(storage, self.replicas)
        self.offers = {name: self._offer(name, tier, storage[name]) for name, tier in tiers.items()}
        self._stranded = self._keep_started() if situation.has_started else []
        is_weightless = self.policy.weights is not None and not any(each.weight for each in self.offers.values())
        if is_weightless and self.policy.weights_are_optional:
            self.offers = {name: replace(each, weight=1) for name, each in self.offers.items()}
        if situation.anchor and self.policy.strategy == "Divide":
            self._return_to(situation.anchor.dormant)

    def in_full(self) -> Decision:
        """Its pods stay placed if there is no `message`. Replicate always places what it can."""
        return self._settle(self._replicate if self.policy.strategy == "Replicate" else self._divide)

    def in_part(self, why: str) -> Decision:
        def salvage() -> Division:
            offers = list(self.offers.values())
            shares = as_much_as_fits(self.policy, self.replicas, offers, descending=self._descending)
            placed = sum(shares.values())
            if placed < self.replicas and self._workload.wish().replicas.is_one_gang:
                return Division(dict(self._situation.present), why)
            if placed < self.replicas:
                return Division(shares, f"{placed} of {self.replicas} replicas are placed: {why}")
            return Division(shares, f"{placed} replicas are placed, but {why}")

        return self._settle(salvage)

    def kept(self, why: str) -> Decision:
        """Nothing is added or moved. A workload that asks for fewer replicas than it has still loses the rest."""
        present = dict(self._situation.present)
        if (shares := self._trimmed(present)) != present:
            self._prove(shares)
            return self._decision(shares, f"{why}; the present shares are only scaled down", [], ())
        return self._decision(present, why + ("; the present shares are kept" if any(present.values()) else ""), [], ())

    @property
    def _total(self) -> int:
        return self.replicas + len(self._stranded)

    def _trimmed(self, present: Shares) -> Shares:
        """Replicas that have no room are the first to go."""
        if self.policy.strategy == "Replicate" and not self._workload.autoscaler:
            asked = {name: max(each.least, self._asked_in(name)) for name, each in self.offers.items()}
            return {name: min(share, asked.get(name, share)) for name, share in present.items()}
        floor = floor_of(self.policy, self.replicas)
        floors = {name: min(share, floor) for name, share in present.items()}
        total = self._total - floor + sum(floors.values())
        if self.policy.strategy == "Replicate" or total >= sum(present.values()):
            return present
        fitting = present | {name: min(each.present, each.room) for name, each in self.offers.items()}
        shares = floors
        for most in (fitting, present):
            shares = webster(total - sum(shares.values()), most, most, shares, descending=self._descending)
        return shares

    def _replicas(self) -> int:
        workload, situation = self._workload, self._situation
        count = workload.replicas
        if workload.autoscaler:
            # The autoscalers set the numbers. The shares only say in what proportion their limits are divided.
            running = list({**situation.unplaced, **situation.lost, **situation.pinned, **situation.present}.values())
            count = workload.autoscaler[1].within_limits(self._count_behind(running) or count)
        return count

    def _count_behind(self, shares: Sequence[int]) -> int:
        """The most that a workload can ask for whose shares these are. Replicate divides nothing."""
        if self.policy.strategy == "Replicate" or not shares:
            return 0
        return bisect_right(range(sum(shares) + 1), sum(shares), key=lambda count: self._due(count, len(shares))) - 1

    def _due(self, count: int, members: int) -> int:
        return count + floor_of(self.policy, count) * max(0, members - 1)

    def _displaced(self, shares: Shares) -> dict[str, int]:
        present = self._situation.present
        taken = {name: max(0, share - shares.get(name, 0)) for name, share in sorted(present.items())}
        if self.policy.strategy != "Replicate":
            floor, fewer = (
                floor_of(self.policy, self.replicas),
                sum(present.values()) - self._due(self.replicas, len(present)),
            )
            unwanted = webster(fewer, taken, {name: min(taken[name], present[name] - floor) for name in taken})
        elif self._workload.autoscaler:
            unwanted = {name: count if name in shares else 0 for name, count in taken.items()}
        else:
            unwanted = {name: max(0, share - self._asked_in(name)) for name, share in present.items()}
        return {name: count - unwanted[name] for name, count in taken.items() if count > unwanted[name]}

    def _return_to(self, dormant: Mapping[str, int]) -> None:
        """Replicas that are added go first to the volumes that earlier ones left, as far as the policy lets them."""
        present, is_weighted = self._situation.present, self.policy.weights is not None
        waiting = {
            name: min(count, offer.most - offer.present)
            for name, count in dormant.items()
            if (offer := self.offers.get(name)) and (offer.weight or not is_weighted)
            if offer.present or not any(rule.most for rule in self.policy.spread)
        }
        for name, count in webster(self.replicas - sum(present.values()), waiting, waiting).items():
            if count:
                offer = self.offers[name]
                self.offers[name] = replace(offer, least=max(offer.least, offer.present + count))

    def _leave_out(self, pinned: Mapping[str, int]) -> None:
        floor = floor_of(self.policy, self.replicas)
        self.replicas = max(floor, self.replicas - sum(max(0, share - floor) for share in pinned.values()))
        if floor:
            # The alpha that rounds up to the same floor, of fewer replicas.
            self.policy = replace(self.policy, alpha=(floor - 0.5) / self.replicas)

    def _keep_started(self) -> list[str]:
        """Each member that runs it keeps a replica. Returns those whose policy or room would give them none."""
        able = {name: replace(each, least=max(each.least, 1)) for name, each in self.offers.items() if each.most}
        stranded = [name for name in self._situation.present if name not in able]
        self.offers |= able
        if self.policy.strategy != "Replicate":
            self.replicas = max(len(able), self.replicas - len(stranded))
        return stranded

    def _with_started(self, shares: Shares) -> Shares:
        started = self._situation.present if self._situation.has_started else ()
        return shares | {name: 1 for name in started if not shares.get(name)}

    def _storage_in(self, name: str) -> StorageOffer:
        site, member = self._sites.by_name[name], self._member_of(name)
        wish = member.as_made_here(self._workload.wish(site))
        return storage_offer(member.cluster, site, wish.replicas, wish.claims, self._situation.present.get(name, 0))

    def _offer(self, name: str, tier: int, storage: StorageOffer) -> Offer:
        site, policy, present = self._sites.by_name[name], self.policy, self._situation.present.get(name, 0)
        estimate = self._member_of(name).estimate(self._workload.wish(site))
        if storage.room <= estimate.room:
            estimate = estimate._replace(room=int(storage.room), obstacle=storage.obstacle)
        self._obstacles[name] = estimate.obstacle
        price, unpriced = hourly_cost(site, estimate.requests)
        if unpriced and policy.minimize and policy.minimize.cost:
            raise InputError(
                f"{policy.ref}: spec.minimize.cost: Cluster {name} has no price for {unpriced[0]} in spec.prices, "
                f"and {self._workload.ref} requests it"
            )
        bounds = [each for each in policy.bounds if each.sites.matches(site)]
        limits = [each.most for each in bounds if each.most is not None]
        if any(each.effect == "NoSchedule" and not each.tolerated_by(policy.tolerations) for each in site.taints):
            limits.append(present)
        return Offer(
            site,
            present,
            min(estimate.room, self._situation.ceilings.get(name, estimate.room)),
            least=max([self._situation.floors.get(name, 0), *(each.least for each in bounds)]),
            limit=min(limits, default=None),
            weight=self._weights[name],
            tier=tier,
            price=None if unpriced or not site.prices else price + self._storage_prices.per_replica(name),
            latency_ms=self._sites.latencies(site, policy),
        )

    def _asked_in(self, name: str) -> int:
        """For Replicate. An override may give a cluster a number of its own."""
        own = self._workload.kind.count(self._workload.wish(self._sites.by_name[name]).replicas.workload)
        return own if own != self._workload.kind.count(self._workload.source) else self.replicas

    def _wanted_in(self, offer: Offer) -> int:
        count = self._asked_in(offer.name)
        if self._workload.autoscaler and offer.present:
            count = min(offer.present, offer.room) or count
        return max(offer.least, count if offer.limit is None else min(count, offer.limit))

    def _problem(self) -> Problem:
        offers = list(self.offers.values())
        return Problem(self.policy, self.replicas, self.replicas, offers, descending=self._descending)

    def _replicate(self) -> Division:
        return replicate(self._problem(), {name: self._wanted_in(each) for name, each in self.offers.items()})

    def _divide(self) -> Division:
        return divide(self.policy, self.replicas, list(self.offers.values()), descending=self._descending)

    def _settle(self, propose: Callable[[], Division]) -> Decision:
        while (division := propose()).shares is not None:
            if (pods := self._prove(division.shares)) is not None:
                return self._decision(division.shares, division.message, pods, division.notes)
        return self._decision({}, division.message, [], ())

    def _prove(self, shares: Shares) -> list[PlacedPod] | None:
        """Commit these shares if every member takes its own. If not, lower the room of those that did not."""
        workload, present = self._workload, self._situation.present
        shares, pods, is_proved = self._with_started(shares), [], True
        names = sorted(name for name in shares.keys() | present.keys() if shares.get(name) or present.get(name))
        with trials(map(self._member_of, names)) as commit:
            for name in names:
                member, share, offer = self._member_of(name), shares.get(name, 0), self.offers.get(name)
                if offer and share > offer.room:
                    continue  # It keeps a present share that does not fit.
                resized = member.resize(workload.wish(self._sites.by_name[name]), share)
                pods += [PlacedPod(name, pod.name, pod.node, member.cluster.device_names(pod)) for pod in resized.pods]
                if offer and resized.share < share:
                    self.offers[name], self._obstacles[name] = replace(offer, room=resized.share), resized.obstacle
                    is_proved = False
            if is_proved:
                commit()
        return pods if is_proved else None

    def _decision(self, shares: Shares, message: str, pods: list[PlacedPod], notes: Sequence[str]) -> Decision:
        shares = {name: share for name, share in sorted(self._with_started(shares).items()) if share}
        problem = self._problem()
        notes = [*notes, *(f"it has started in {name}, so it stays there" for name in self._stranded)]
        if self._storage_prices.omission and self.policy.minimize and self.policy.minimize.cost:
            notes.append(self._storage_prices.omission)
        passed_over = {
            name: self._why_nothing(name, problem, shares, is_short=bool(message))
            for name in self._sites.by_name
            if name not in shares
        }
        return Decision(
            self._workload,
            shares,
            self.replicas,
            message,
            missing=self._missing(shares) if message else {},
            pods=pods,
            allowed=list(self.offers),
            passed_over=passed_over,
            notes=notes,
            figures=self.figures(shares),
            displaced=self._displaced(shares) if self._situation.anchor else {},
        )

    def _missing(self, shares: Shares) -> dict[str | None, int]:
        missing: dict[str | None, int] = {None: self._total - sum(shares.values())}
        if self.policy.strategy == "Replicate" and (shares or any(map(self._lacks_room, self.offers.values()))):
            short = filter(self._lacks_room, self.offers.values())
            missing = {each.name: self._wanted_in(each) - shares.get(each.name, 0) for each in short}
        return {name: count for name, count in missing.items() if count > 0}

    def _lacks_room(self, offer: Offer) -> bool:
        return offer.room < (self._wanted_in(offer) if self.policy.strategy == "Replicate" else 1)

    def _why_nothing(self, name: str, problem: Problem, shares: Shares, *, is_short: bool) -> str:
        offer, policy = self.offers.get(name), self.policy
        if offer is None:
            return self._refused.get(name, "is not allowed")
        if not self.replicas:
            return "is not needed: no replica is asked for"
        if offer.limit == 0:
            return "has a maximum of 0"
        if policy.weights is not None and not offer.weight:
            return "has no weight"
        if is_short or self._lacks_room(offer):
            return f"has room for {offer.room}: {self._obstacles[name]}".removesuffix(": ")
        used = [self.offers[each] for each in shares if each in self.offers]
        if all(each.tier < offer.tier for each in used):
            return "is in a later group, and the earlier ones have room"
        with_it = replace(problem, offers=[*used, offer])
        for rule in policy.spread:
            if rule.most is not None and len(with_it.groups(rule.by, rule)) > rule.most:
                return f"is left out to keep the {rule}"
        if policy.minimize:
            return "would not improve the objective"
        if policy.fewest:
            return "is not needed: fewer clusters hold the workload"
        if self._situation.present and not problem.starts_afresh:
            return "is not needed: what runs is not moved"
        return "rounds to no replica"

    def objective(self, shares: Mapping[str, int]) -> float:
        """What the policy minimises. It is infinite for shares that break the latency SLO."""
        figures, weights, limit = self.figures(shares), self.policy.minimize or Objective(), self.policy.slo.latency_ms
        routing = figures.routing
        if routing and limit is not None and routing.worst_ms > limit:
            return math.inf
        slowness = sum(share / self._sites.by_name[name].speed for name, share in shares.items())
        return (
            weights.cost * (figures.hourly_cost or 0)
            + weights.latency * (routing.mean_ms if routing else 0)
            + weights.slowness * slowness / max(1, sum(shares.values()))
            + weights.risk * max(shares.values(), default=0)
        )

    def figures(self, shares: Mapping[str, int]) -> Figures:
        used = [self.offers[name] for name in shares if name in self.offers]
        survivors = sum(shares.values()) - max(shares.values(), default=0)
        if not used or len(used) < len(shares):
            return Figures(survivors=survivors)
        costs = [each.price * shares[each.name] for each in used if each.price is not None]
        routing = None
        if self.policy.demand:
            routing = best_routing(self._problem(), shares)
        cost = sum(costs) + self._storage_prices.remainder(shares)
        return Figures(cost if len(costs) == len(used) else None, routing, survivors)


def _effective_policy(workload: Workload, *, has_started: bool) -> Policy:
    policy, kind = workload.policy, workload.kind
    if kind.runs_once and policy.strategy != "Replicate":
        # Hybrid's spare replicas would do the work again, and every member would count the same indexes from 0.
        is_indexed = kind.is_indexed(workload.source) and not has_started
        whole = [_WholeIndexes("cluster", 0, 1)] if is_indexed else []
        policy = replace(policy, strategy="Divide", spread=(*policy.spread, *whole))
    if policy.strategy == "Hybrid" and policy.alpha in (0, 1):
        policy = replace(policy, strategy="Replicate" if policy.alpha else "Divide")
    if workload.wish().replicas.is_one_gang and policy.strategy != "Replicate":
        policy = replace(policy, strategy="Divide", spread=(*policy.spread, _WholeGang("cluster", 0, 1)))
    if (kind.count_field is None and policy.strategy == "Hybrid") or kind.is_per_node:
        policy = replace(policy, strategy="Replicate")
    return policy
