"""One division, as numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from moorage.fleet.formats.model import Policy, Site, Spread, as_written

Shares = dict[str, int]


class Offer(msgspec.Struct, frozen=True):
    """What one allowed cluster can take."""

    site: Site
    present: int
    room: int
    """The largest share that its nodes hold, the present one included."""
    least: int = 0
    limit: int | None = None
    """The policy's maximum."""
    weight: float = 0
    tier: int = 0
    price: float | None = None
    """Of one replica for an hour."""
    latency_ms: Mapping[str, float] = {}
    """From each place of the demand for which it is known."""

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def most(self) -> int:
        return self.room if self.limit is None else min(self.room, self.limit)


class Problem(msgspec.Struct, frozen=True):
    policy: Policy
    replicas: int
    """As the workload asks. The survival SLO is a fraction of this."""
    total: int
    """What the shares must add up to."""
    offers: Sequence[Offer]
    floor: int = 0
    """Hybrid's: each cluster that has replicas has at least this many, and they are not divided by weight."""
    descending: bool = False

    def groups(self, by: str, rule: Spread | None = None) -> dict[str, list[Offer]]:
        groups: dict[str, list[Offer]] = {}
        for offer in self.offers:
            for value in offer.site.values_of(by) if rule is None or rule.among.matches(offer.site) else ():
                groups.setdefault(value, []).append(offer)
        return groups

    @property
    def survivors_needed(self) -> int:
        survive = self.policy.slo.survive
        return math.ceil(as_written(survive.fraction) * self.replicas) if survive else 0

    @property
    def survival_rule(self) -> str:
        survive = self.policy.slo.survive
        return f"slo.survive ({self.survivors_needed} replicas after the loss of any {survive.by})" if survive else ""

    @property
    def latency_rule(self) -> str:
        limit = self.policy.slo.latency_ms
        return "" if limit is None else f"slo.latencyMs ({limit:g} ms)"

    @property
    def starts_afresh(self) -> bool:
        """Weights and objectives say where replicas belong, and move those that run. No other division does."""
        return self.policy.minimize is not None or (self.policy.weights is not None and not self.policy.keeps_present)

    def group_shares(self, shares: Mapping[str, int], by: str, rule: Spread | None = None) -> list[int]:
        """The replicas in each group that has any."""
        sums = (sum(shares.get(each.name, 0) for each in group) for group in self.groups(by, rule).values())
        return list(filter(None, sums))

    def broken_rules(self, shares: Mapping[str, int]) -> Iterator[str]:
        """Those of spread and survival that the shares do not meet."""
        for rule in self.policy.spread:
            used = len(self.group_shares(shares, rule.by, rule))
            if used < rule.least or (rule.most is not None and used > rule.most):
                yield str(rule)
        if survive := self.policy.slo.survive:
            largest = max(self.group_shares(shares, survive.by), default=0)
            if sum(shares.values()) - largest < self.survivors_needed:
                yield self.survival_rule
