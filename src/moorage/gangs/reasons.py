"""Why a gang waits, in figures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from moorage.api.gangs.model import Confinement
from moorage.api.quantity import format_amount
from moorage.framework.holds import holders_by_row, rows_by_gang, withheld_as_held
from moorage.gangs.counting import by_domain, groups_by_domain
from moorage.gangs.placement import GangPlacer
from moorage.gangs.search import Part
from moorage.state.arrays import Numbers
from moorage.state.pods import PodRecord
from moorage.state.topology import Level

_MOST_POD_SETS_TRIED = 4


def why_waiting(placement: GangPlacer) -> str:
    """Completes a sentence that begins with the gang's name. Call it after the placement has failed."""
    demands = placement.demands
    if lack := demands.lack():
        aside = f", not counting {demands.left_out} whose subgroup is not complete" if demands.left_out else ""
        return f"has {lack} that it needs{aside}"
    spares = [batch for batch in demands.batches if not batch[0].node]
    if not spares:
        return "has pods whose subgroup is not complete yet"
    if not len(placement.context.cluster.nodes):
        return "cannot be placed: no nodes available to schedule pods"
    is_running = all(batch[0].node for batch in placement.needed)
    part = demands.part(spares[:1] if is_running else placement.needed)
    shortage = _of_one_pod_set(placement, part) or _Shortage(placement, part).describe()
    clauses = [shortage, *_wider_tier(placement, part, is_running)]
    return ("has its minimum, and for more it " if is_running else "") + "; ".join(clauses)


def _of_one_pod_set(placement: GangPlacer, part: Part) -> str:
    """The first of the largest that has no room even by itself."""
    sets = sorted((child for child in part.children if child.title), key=lambda child: -len(child.pods))
    for each in sets[:_MOST_POD_SETS_TRIED]:
        with placement.context.cluster.trial():
            fits = placement.search(each) is not None
        if not fits:
            return f"cannot place its pod set {each.title}, which {_Shortage(placement, each).describe()}"
    return ""


def _wider_tier(placement: GangPlacer, part: Part, is_running: bool) -> list[str]:
    cluster, confinement = placement.context.cluster, placement.spec.confinement
    if is_running or confinement is None or not confinement.hard:
        return []
    widened = placement.demands.part(placement.needed, replace(placement.spec, confinement=Confinement(hard=False)))
    higher = [level for level in widened.levels if level.height > part.levels[-1].height] or widened.levels[-1:]
    with cluster.trial():
        bindings = placement.search(widened._replace(levels=higher))
        rows = [*part.anchors, *(binding.pod.row for binding in bindings or ())]
    if not bindings:
        return []
    level, domain = cluster.topology.enclosing(rows)
    where = "across the cluster" if level.is_cluster else _in_one(level, level.noun_of(domain))
    return [f"it fits at tier {level.tier}, {where}"]


def _in_one(level: Level, noun: str) -> str:
    return f"{'in' if level.tier else 'on'} one {noun}"


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


class _Shortage:
    def __init__(self, placement: GangPlacer, part: Part) -> None:
        self._cluster, self._roles, self._part = placement.context.cluster, placement.roles, part
        self._is_certain = placement.is_exhaustive
        self._exclusive_labels = {rule.shared_label for rule in placement.spec.subgroups} - {""}
        self._everywhere = slice(0, len(self._cluster.nodes))
        self._by_role = self._roles.split(part.pods)
        self._rooms = dict(zip(self._by_role, self._roles.rooms(self._by_role, self._everywhere), strict=True))
        self._free = self._roles.free(self._everywhere)

    def describe(self) -> str:
        for role in self._by_role:
            if refusal := self._roles.judges[role].refusal:
                return f"cannot place {self._by_role[role][0].name}: {refusal[1]}"
        # A level that no node is in has nothing to report but its missing label.
        populated = [level for level in self._part.levels if not level.domains.missing.all()] or self._part.levels
        # Nor has one that only other pools have.
        useful = np.any(list(self._rooms.values()), 0)
        own = [level for level in populated if level.tier and (useful & ~level.domains.missing).any()]
        level = (own or populated)[-1]
        reason = (
            self._of_role(level) or self._of_resource(level) or self._of_subgroups(level) or self._of_packing(level)
        )
        return "; ".join([reason, *self._unlabelled(self._part), *self._held_for_others()])

    def _held_for_others(self) -> list[str]:
        if not self._cluster.holds and not self._cluster.withheld:
            return []
        judges = [self._roles.judges[role] for role in self._by_role]
        with withheld_as_held(self._cluster):
            rows = np.flatnonzero(np.any([judge.passes_locally(self._everywhere) for judge in judges], 0))
            held = rows_by_gang(holders_by_row(self._cluster, max(judge.priority for judge in judges), rows))
        return [f"room on {_plural(len(own), 'node')} is held for {title}" for title, (_, own) in held.items()]

    def _of_role(self, level: Level) -> str:
        """The role that falls furthest short, in the domain that comes nearest."""
        totals = {role: self._sum(level, room) for role, room in self._rooms.items()}
        shares = {role: totals[role] / len(pods) for role, pods in self._by_role.items()}
        best = self._best(level, np.minimum.reduce(list(shares.values())))
        role = min(shares, key=lambda role: shares[role][best])
        count, found = len(self._by_role[role]), int(totals[role][best])
        if found >= count:
            return ""
        # A leader is often a role of its own only by its labels, and then it needs the same room as its workers.
        alike = (each for each in self._by_role if self._needs_of(each) == self._needs_of(role))
        count = sum(len(self._by_role[each]) for each in alike if (self._rooms[each] == self._rooms[role]).all())
        needs, free = self._needs_of(role), dict(zip(self._roles.resources, self._free, strict=True))
        short = [name for name, amount in needs.items() if self._sum(level, free[name] // amount)[best] < count]
        if best == level.domains.size:  # With no domain everything is short, and pod slots are the least of it.
            short = [name for name in short if name != "pods"]
        size = self._size(role, short)
        allocatable = (self._cluster.resources.of(name).allocatable[self._everywhere] for name in short)
        if level.tier and any((each < 2 * needs[name]).all() for name, each in zip(short, allocatable, strict=True)):
            text = f"needs {_plural(count, 'node')} with {size} free{self._has(level, best, str(found))}"
        else:
            text = f"needs room for {_plural(count, 'pod')} of {size}{self._has(level, best, f'room for {found}')}"
        return text if short else text + self._blockers(role)

    def _of_resource(self, level: Level) -> str:
        useful = np.any(list(self._rooms.values()), 0)
        needs = np.array([len(pods) for pods in self._by_role.values()]) @ self._roles.needs[list(self._by_role)]
        for name, need, free in zip(self._roles.resources, needs, self._free, strict=True):
            totals = self._sum(level, free * useful)
            if totals[best := self._best(level, totals)] < need:
                found = f"{format_amount(name, int(totals[best]))} free"
                return f"needs {format_amount(name, int(need))} {name} in all{self._has(level, best, found)}"
        return ""

    def _of_subgroups(self, level: Level) -> str:
        children = self._part.children
        if not children or self._part.may_dissolve:
            return ""
        inner, by_role = children[0].levels[-1], self._roles.split(children[0].pods)
        ids, size = inner.domains.ids, inner.domains.size
        rooms = np.array([self._rooms[role] for role in by_role])
        places = np.append(groups_by_domain(inner, rooms, [len(pods) for pods in by_role.values()]), 0)
        is_exclusive = inner.label in self._exclusive_labels
        places = np.minimum(places, 1) if is_exclusive else places
        totals = self._sum(level, (places / np.maximum(np.bincount(ids, minlength=size + 1), 1))[ids]).round()
        best = self._best(level, totals)
        first = children[0].pods
        if is_exclusive:  # Each has rules of its own, and so roles of its own.
            alike = sum(self._pods(child.pods) == self._pods(first) for child in children)
        else:
            alike = sum(
                self._roles.split(child.pods).keys() == by_role.keys() and len(child.pods) >= len(first)
                for child in children
            )
        if totals[best] >= alike:
            return ""
        noun = "pod set" if children[0].title else "subgroup"
        where = f"with one {inner.noun} to itself" if is_exclusive else f"within one {inner.noun}"
        wanted = f"{_plural(alike, noun)} of {self._pods(first)}, each {where},"
        return f"needs room for {wanted}{self._has(level, best, f'room for {int(totals[best])}')}".replace(",;", ";")

    def _of_packing(self, level: Level) -> str:
        pods = self._pods(self._part.pods)
        if not self._is_certain:
            return f"needs room for {pods}{self._where(level)}; a placement that meets every rule was not found"
        return f"needs room for {pods}{self._where(level)}; what is free is too scattered to hold them together"

    def _unlabelled(self, part: Part) -> list[str]:
        useful = np.any(list(self._rooms.values()), 0)
        notes = []
        for level in (part.levels[-1], *(child.levels[-1] for child in part.children[:1])):
            if level.domains.missing.all() and level.label:
                notes.append(f"no node has the label {level.label}")
            elif count := int(np.count_nonzero(level.domains.missing & useful)):
                why = f"without the label {level.label}" if level.label else f"in no {level.noun}"
                notes.append(f"there is room on {_plural(count, 'node')} {why}")
        return notes

    def _blockers(self, role: int) -> str:
        """What other than resources keeps the role off nodes. Each node counts once, under its first blocker."""
        counts: Counter[str] = Counter()
        unexplained = np.ones(len(self._cluster.nodes), bool)
        judge, names, example = self._roles.judges[role], self._cluster.nodes.names, list[str]()
        for each, rejection in judge.rejections():
            if not each.needs:
                rows = np.flatnonzero(rejection.nodes & unexplained).tolist() if each.gauged() and not example else []
                if rows:
                    # Counts of devices were enough, so only the figures of a node can tell what is wrong.
                    row = min(rows, key=names.__getitem__)
                    example = [f"{names[row]} {detail}" for detail in each.details(row)][:1]
                counts[rejection.reason] += int(np.count_nonzero(rejection.nodes & unexplained))
                unexplained &= ~rejection.nodes
        traits = self._roles.samples[role].traits
        notes = [f"{count} {reason}" for reason, count in counts.items() if count]
        if any(each.minds_every_hold for each in judge.filters):
            notes.append("it claims devices that several nodes reach")
        if self._rooms[role].max() == 1 and (
            traits.ports or any(term.repels and not term.weight for term in traits.terms)
        ):
            notes.append("host ports or anti-affinity allow one pod a node")
        return f" ({'; '.join([', '.join(notes), *example])})" if notes else ""

    def _sum(self, level: Level, by_node: Numbers) -> Numbers:
        """With a last entry of 0, which stands for the best domain of a level that has none."""
        return np.append(by_domain(level, by_node[None])[0], 0)

    def _best(self, level: Level, totals: Numbers) -> int:
        if self._part.anchors and (own := level.domain_of(self._part.anchors)) is not None:
            return own
        tied = np.flatnonzero(totals[: level.domains.size] == totals.max()).tolist()
        return int(min(tied, key=level.title, default=level.domains.size))

    def _where(self, level: Level) -> str:
        if level.is_cluster:
            return ""
        if self._part.anchors and (own := level.domain_of(self._part.anchors)) is not None:
            return f" in {level.title(own)}, where its other pods are"
        return f" {_in_one(level, level.noun)}"

    def _has(self, level: Level, domain: int, amount: str) -> str:
        if level.is_cluster:
            return f"; the cluster has {amount}"
        if domain == level.domains.size:
            return self._where(level)
        subject = "that" if self._part.anchors else f"the best, {level.title(domain)},"
        return f"{self._where(level)}; {subject} has {amount}"

    def _needs_of(self, role: int) -> dict[str, int]:
        return self._roles.judges[role].needs

    def _size(self, role: int, names: Sequence[str] = ()) -> str:
        needs = self._needs_of(role)
        shown = names or [name for name in needs if name != "pods"]
        parts = ["a pod slot" if name == "pods" else f"{format_amount(name, needs[name])} {name}" for name in shown]
        sample = self._by_role[role][0]
        if not names and sample.traits.sharing and not sample.traits.sharing.is_plain:
            parts.append("a GPU share")
        return " and ".join(parts) or ("device claims" if sample.device_claims else "no requests")

    def _pods(self, pods: Sequence[PodRecord]) -> str:
        counts: Counter[str] = Counter()
        for role, each in self._roles.split(pods).items():
            counts[self._size(role)] += len(each)
        sizes = [f"{_plural(count, 'pod')} of {size}" for size, count in counts.items()]
        return ", ".join(sizes[:4]) + (f" and {len(sizes) - 4} more sizes" if len(sizes) > 4 else "")
