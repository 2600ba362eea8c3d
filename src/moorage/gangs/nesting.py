"""Which of a gang's pods must lie together: its pod sets, their slices and its subgroups, one inside another."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from moorage.api.gangs.model import Confinement, GangSpec
from moorage.api.gangs.pod_sets import Request, Slicing
from moorage.gangs.cliques import CLIQUE, Channels
from moorage.gangs.ladder import ladder
from moorage.gangs.search import Part
from moorage.state.arrays import Indexes
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord


class _Nest(NamedTuple):
    """Some pods that lie in one domain."""

    name: Hashable
    confinement: Confinement | None
    size: float = float("inf")
    shared_label: str = ""
    title: str = ""

    @property
    def is_binding(self) -> bool:
        return bool(self.shared_label or (self.confinement and self.confinement.hard))


class Nesting:
    """As things stand: it reads where the members are when it is made."""

    def __init__(
        self, cluster: Cluster, gang: Gang, spec: GangSpec, pending: Collection[PodRecord], channels: Channels
    ) -> None:
        self._cluster, self._gang, self._spec = cluster, gang, spec
        placed = [pod for pod in gang.placed if pod.row != NOWHERE]
        self._anchors = [pod.row for pod in placed]
        self._nests: dict[PodRecord, list[_Nest]] = {}
        self._members: dict[_Nest, list[PodRecord]] = {}
        if spec.is_divided or spec.subgroups:
            waiting = [pod for pod in pending if not pod.node]
            self._sort([*placed, *sorted(waiting, key=lambda pod: (gang.seats[pod].rank, pod.key))])
        if channels:
            self._add_cliques({pod: name for pod, name in channels.items() if not pod.node or pod.row != NOWHERE})

    def part(self, pods: Sequence[PodRecord]) -> Part:
        spec = self._spec
        whole = _Nest(None, spec.confinement, shared_label=spec.shared_label)
        part = self._part(whole, pods, self._anchors, 0, is_partial=False)
        return part._replace(by_score=spec.confinement is None)

    def _part(
        self, nest: _Nest, pods: Sequence[PodRecord], anchors: list[int], depth: int, *, is_partial: bool
    ) -> Part:
        loose: list[PodRecord] = []
        inner: dict[_Nest, list[PodRecord]] = {}
        for pod in pods:
            nests = self._nests.get(pod, ())
            (inner.setdefault(nests[depth], []) if depth < len(nests) else loose).append(pod)
        children = []
        for each, own in inner.items():
            rows = [pod.row for pod in self._members[each] if pod.node]
            children.append(self._part(each, own, rows, depth + 1, is_partial=len(own) < len(self._members[each])))
        levels = ladder(self._cluster, nest.confinement, nest.shared_label, anchors)
        may_dissolve = not any(each.is_binding for each in inner) and all(each.may_dissolve for each in children)
        part = Part(loose, levels, anchors, children, may_dissolve=may_dissolve, title=nest.title)
        # The first pods choose the domain for those that follow.
        more_follow = is_partial or self._spec.eventual > 0 or self._spec.has_later_stage
        return part.with_most_room() if more_follow and nest.is_binding and not anchors else part

    def _sort(self, pods: Sequence[PodRecord]) -> None:
        spec, seats = self._spec, self._gang.seats
        # Where Kueue has pinned a pod, it has met the request in its own way.
        free = [pod for pod in pods if pod.node or not seats[pod].kueue.is_pinned] if spec.is_divided else []
        sets: dict[tuple[str, Request], list[PodRecord]] = {}
        for pod in free:
            role = seats[pod].kueue
            if together := role.confined_with(spec):
                joint_name, name, confinement = together
                self._add(pod, _Nest(together, confinement, title=joint_name or name))
            if role.request.layers:
                sets.setdefault(role.set_in(spec), []).append(pod)
        for pod_set, members in sets.items():
            for pod, nest in self._slices(pod_set, members):
                self._add(pod, nest)
        for pod in pods:
            if (subgroup := seats[pod].subgroup) and ((rule := subgroup[0]).confinement or rule.shared_label):
                self._add(pod, _Nest(subgroup, rule.confinement, rule.size, rule.shared_label))
        for nests in self._nests.values():
            nests.sort(key=lambda nest: (not nest.is_binding and nest.size < float("inf"), -nest.size))

    def _add_cliques(self, channels: Channels) -> None:
        """Each lies inside the nests that also hold other pods, and around the rest."""
        is_mixed: dict[_Nest, bool] = {}
        for pod, name in channels.items():
            nests = self._nests.setdefault(pod, [])
            for nest in nests:
                if nest not in is_mixed:
                    is_mixed[nest] = len({channels.get(each) for each in self._members[nest]}) > 1
            clique = _Nest((CLIQUE, name), None, shared_label=CLIQUE, title=f"with the channel {name}")
            nests.insert(sum(map(is_mixed.__getitem__, nests)), clique)
            self._members.setdefault(clique, []).append(pod)

    def _add(self, pod: PodRecord, nest: _Nest) -> None:
        self._nests.setdefault(pod, []).append(nest)
        self._members.setdefault(nest, []).append(pod)

    def _slices(self, pod_set: tuple[str, Request], pods: list[PodRecord]) -> Iterator[tuple[PodRecord, _Nest]]:
        layers = pod_set[1].layers
        usable = (each for each in self._places_by_rank(pod_set, pods) if self._agrees_with_placed(each, layers))
        places = next(usable, None) or self._places_by_vacancy(pods, layers)
        for pod, place in places.items():
            for layer in layers:
                within = Confinement(hard=True, level=layer.topology)
                yield pod, _Nest((pod_set, place // layer.size), within, layer.size)

    def _places_by_rank(self, pod_set: tuple[str, Request], pods: list[PodRecord]) -> Iterator[dict[PodRecord, int]]:
        """Ranks are places only in a gang of one set, before a Job's second wave. Otherwise they give the order."""
        seats, spec = self._gang.seats, self._spec
        places = {pod: seats[pod].rank - pod_set[1].first_rank for pod in pods}
        if len(set(places.values())) < len(places):
            return
        is_alone = all(seat.kueue.set_in(spec) == pod_set for seat in seats.values())
        if is_alone and all(0 <= each < max(spec.minimum, len(pods)) for each in places.values()):
            yield places
        yield dict(zip(sorted(pods, key=places.__getitem__), count()))

    def _agrees_with_placed(self, places: dict[PodRecord, int], layers: Sequence[Slicing]) -> bool:
        for layer in layers:
            ids = self._domains(layer)
            pairs = {(place // layer.size, ids[pod.row]) for pod, place in places.items() if pod.node}
            if len(pairs) > len(dict(pairs)):
                return False
        return True

    def _domains(self, layer: Slicing) -> Indexes:
        return ladder(self._cluster, Confinement(hard=True, level=layer.topology), "", ())[-1].domains.ids

    def _places_by_vacancy(self, pods: list[PodRecord], layers: Sequence[Slicing]) -> dict[PodRecord, int]:
        """The placed pods form slices by where they are, and the others fill the gaps before they begin new ones."""
        places: dict[PodRecord, int] = {}

        def seat(placed: list[PodRecord], start: int, depth: int) -> int:
            """Returns the first place after the slices that they take."""
            if depth == len(layers):
                places.update(zip(placed, count(start)))
                return start + len(placed)
            ids, size = self._domains(layers[depth]), layers[depth].size
            by_domain: dict[int, list[PodRecord]] = {}
            for pod in placed:
                by_domain.setdefault(int(ids[pod.row]), []).append(pod)
            for own in by_domain.values():
                start = -(-seat(own, start, depth + 1) // size) * size
            return start

        seat([pod for pod in pods if pod.node], 0, 0)
        taken = set(places.values())
        vacant = (place for place in count() if place not in taken)
        return places | dict(zip((pod for pod in pods if not pod.node), vacant, strict=False))
