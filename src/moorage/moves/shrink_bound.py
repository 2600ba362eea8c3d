"""What any answer to "which nodes can go" must keep, by counting alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from moorage.framework.filters import Reach
from moorage.framework.score_cache import cache_key, suitable_nodes
from moorage.moves.scene import Scene
from moorage.state.arrays import Mask, Numbers
from moorage.state.pods import PodRecord
from moorage.state.solver import IntegerModel

_MOST_REGIONS, _MOST_SIZES, _MOST_PAIRED, _MOST_RATES = 24, 8, 3, 12
_ROUNDING = 1e-9


class Need(NamedTuple):
    """The nodes that stay must offer this much between them."""

    offers: Numbers
    amount: float


class Blend(NamedTuple):
    """Counts one resource as far as there is enough of another to go with it. No pods come to more than their node."""

    first: int
    second: int
    rate: float
    """So much of the second goes with one of the first."""

    def of(self, amounts: Numbers) -> Numbers:
        blended: Numbers = np.minimum(amounts[self.first] * self.rate, amounts[self.second])
        return blended


class Yardstick(NamedTuple):
    blend: Blend
    region: Mask
    confined: Mask
    """By group of pods, whether it counts against the region."""


class Relaxation(NamedTuple):
    cost: float
    """No nodes that hold all the pods cost less."""
    keeps: Mask
    """Nodes that meet every need at about that cost."""
    use: Numbers
    """By node, the worth of its room at the prices of what is scarce, for each unit of its cost."""


class Stock:
    """The room of each node for pods that may move, and what those ask for.

    A *region* is a set of nodes to which some pods are confined. The nodes that stay in it must have as much of each
    blend of resources as those pods request, and for each of the largest sizes a place for every pod so large.
    """

    def __init__(self, scene: Scene, movers: Sequence[PodRecord], left_out: Container[PodRecord] = ()) -> None:
        """The movers that are `left_out` give up their room, and need none."""
        cluster, nodes = scene.cluster, slice(0, len(scene.cluster.nodes))
        self.resources = sorted({name for demand in {pod.traits for pod in movers} for name in demand.demand.requests})
        self._sizes: dict[Hashable, tuple[int, ...]] = {}
        self.room = np.zeros((nodes.stop, len(self.resources)))
        for column, name in enumerate(self.resources):
            self.room[:, column] = np.maximum(cluster.resources.of(name).free[nodes], 0)
        if movers:
            np.add.at(self.room, [pod.row for pod in movers], [self.size_of(pod) for pod in movers])
        groups = _by_region(scene, (pod for pod in movers if pod not in left_out))
        self.group_of = {pod: number for number, (_, pods) in enumerate(groups) for pod in pods}
        self.nodes_of_groups = masks = np.array([nodes for nodes, _ in groups], bool).reshape(len(groups), nodes.stop)
        self.needs, self.yardsticks = list[Need](), list[Yardstick]()
        counted = [Counter(map(self.size_of, pods)) for _, pods in groups]
        for region in _regions(masks):
            confined, sizes = ~np.asarray(masks[:, ~region].any(1)), Counter[tuple[int, ...]]()
            for group in confined.nonzero()[0]:
                sizes.update(counted[group])
            for need, blend in self._count(region, np.array(list(sizes), float), np.array(list(sizes.values()), float)):
                # This fails only by rounding, or where a node is overfilled.
                if need.offers.sum() >= need.amount * (1 - _ROUNDING):
                    self.needs.append(need)
                    self.yardsticks += [Yardstick(blend, region, confined)] if blend else []

    def size_of(self, pod: PodRecord) -> tuple[int, ...]:
        if (size := self._sizes.get(pod.traits)) is None:
            requests = pod.traits.demand.requests
            size = self._sizes[pod.traits] = tuple([requests.get(name, 0) for name in self.resources])
        return size

    def needs_after(self, losses: Iterable[Mask]) -> list[Need]:
        """Those that hold if any one of these sets of nodes is lost, of the ones that all the nodes could meet."""
        needs = (Need(need.offers * ~lost, need.amount) for lost in losses for need in self.needs)
        return [need for need in needs if need.offers.sum() >= need.amount]

    def needs_after_any_node(self) -> list[Need]:
        """Whichever nodes stay, one of them offers at least as much as the least."""
        needs = (Need(offers, amount + offers[offers > 0].min()) for offers, amount in self.needs)
        return [need for need in needs if need.offers.sum() >= need.amount]

    def _count(self, region: Mask, sizes: Numbers, counts: Numbers) -> Iterator[tuple[Need, Blend | None]]:
        """Of the pods that are confined to the region: so many of each size."""
        room = self.room * region[:, None]
        for blend in _blends(sizes, counts, room):
            yield Need(blend.of(room.T), float(counts @ blend.of(sizes.T))), blend
        shares = (sizes / np.maximum(room.max(0), 1)).max(1)
        for size in sizes[np.argsort(-shares, kind="stable")[:_MOST_SIZES]]:
            places = np.floor(room[:, size > 0] / size[size > 0]).min(1)
            yield Need(places, counts[(sizes >= size).all(1)].sum()), None


def _blends(sizes: Numbers, counts: Numbers, room: Numbers) -> Iterator[Blend]:
    """Each resource alone, and each pair of the scarcest at the proportions in which the pods ask for them."""
    totals = counts @ sizes
    asked = totals.nonzero()[0]
    yield from (Blend(each, each, 1.0) for each in asked.tolist())
    scarcest = asked[np.argsort(-(totals / np.maximum(room.sum(0), 1))[asked], kind="stable")[:_MOST_PAIRED]]
    for first, second in combinations(scarcest.tolist(), 2):
        if (both := (sizes[:, first] > 0) & (sizes[:, second] > 0)).any():
            rates, amounts = sizes[both, second] / sizes[both, first], (counts * sizes[:, second])[both]
            order = np.argsort(rates, kind="stable")
            picks = np.searchsorted(amounts[order].cumsum(), np.linspace(0.01, 0.99, _MOST_RATES) * amounts.sum())
            yield from (Blend(first, second, rate) for rate in np.unique(rates[order[picks]]).tolist())


def relax(needs: Sequence[Need], costs: Numbers, may_go: Mask, order: Numbers) -> Relaxation:
    """The cheapest way to meet the needs, if a part of a node could stay. Of like nodes, those first in `order` go."""
    shares = np.array([need.offers / need.amount for need in needs]).reshape(len(needs), len(costs))
    lacking, rows = 1 - shares[:, ~may_go].sum(1), may_go.nonzero()[0]
    shares, lacking = shares[lacking > _ROUNDING], lacking[lacking > _ROUNDING]
    keeps, fixed = ~may_go, float(costs[~may_go].sum())
    if not len(lacking):
        return Relaxation(fixed, keeps, np.zeros(len(costs)))
    table = np.vstack([shares, costs]).T[rows]
    kinds, kind_of, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    model, scale = IntegerModel(), float(len(costs))
    variables = [model.variable(0, count) for count in counts.tolist()]
    for offers, amount in zip(kinds.T[:-1] * scale, lacking * scale, strict=True):
        offering = offers.nonzero()[0]
        model.require(
            dict(zip(offering.tolist(), offers[offering].tolist(), strict=True)), least=amount * (1 - _ROUNDING)
        )
    unit = kinds[:, -1].max() or 1.0
    solution = model.minimize(dict(zip(variables, (kinds[:, -1] / unit).tolist(), strict=True)))
    assert solution, "every need is met where all the nodes stay"
    left = [math.ceil(count - 1e-6) for count in solution.values]
    for place in np.argsort(-order[rows], kind="stable").tolist():
        if left[kind := kind_of.flat[place]] > 0:
            left[kind] -= 1
            keeps[rows[place]] = True
    worth = np.array(model.shadow_prices()[: len(lacking)]) @ shares
    return Relaxation(fixed + solution.objective * unit, keeps, worth / np.maximum(costs / unit, _ROUNDING))


def _by_region(scene: Scene, movers: Iterable[PodRecord]) -> list[tuple[Mask, list[PodRecord]]]:
    """The pods by the nodes that they could end on, the most pods first. One that is out of place may stay there."""
    cluster = scene.cluster
    masks, of_rules = dict[Hashable, Mask](), dict[Hashable, Hashable]()
    groups = defaultdict[bytes, list[PodRecord]](list)
    by_key, astray = defaultdict[Hashable, list[PodRecord]](list), list[PodRecord]()
    for pod in movers:
        rules = pod if pod.allocates or pod.device_claims else (pod.traits.rules, pod.scheduler_name)
        if (key := of_rules.get(rules)) is None:
            filters = [each for each in scene.judge(pod).filters if each.reach is Reach.NODE]
            key = of_rules[rules] = cache_key(filters, ())
            if key not in masks:
                masks[key] = suitable_nodes(cluster, filters)
        (by_key[key] if masks[key][pod.row] else astray).append(pod)
    for key, pods in by_key.items():
        groups[masks[key].tobytes()] += pods
    if astray:
        groups[np.ones(len(cluster.nodes), bool).tobytes()] += astray
    return [(np.frombuffer(nodes, bool), pods) for nodes, pods in _largest_first(groups)]


def _largest_first(groups: Mapping[bytes, list[PodRecord]]) -> list[tuple[bytes, list[PodRecord]]]:
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _regions(masks: Mask) -> list[Mask]:
    """The nodes of the largest groups, of each with all that overlap it, and of all groups together."""
    if not len(masks):
        return []
    largest = masks[:_MOST_REGIONS]
    unions = [largest[largest[:, nodes].any(1)].any(0) for nodes in largest]
    return list({each.tobytes(): np.asarray(each) for each in (*largest, *unions, masks.any(0))}.values())
