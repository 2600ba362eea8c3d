"""How many pods of each role go on each node of one domain, from counts and resources alone."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from moorage.gangs.backtracking import StepAllowance
from moorage.state.arrays import Indexes, Numbers

_CELLS_PER_STEP = 1000


class Puzzle(NamedTuple):
    """The nodes are in order of preference."""

    counts: Sequence[int]
    needs: Numbers
    """[role, resource]"""
    rooms: Numbers
    """[role, node]: the copies that fit if no other role is there."""
    free: Numbers
    """[resource, node]"""
    conflicts: Sequence[set[int]]
    """By role, the roles with which it cannot share a node."""
    subdomains: Sequence[Indexes]
    """For each level between the domain and its nodes, widest first, the domain of each node."""

    def room_beside(self, role: int, loads: Numbers) -> Numbers:
        """The copies of a role that fit on each node beside `loads`, which is [role, node] and lacks this role."""
        room: Numbers = self.rooms[role].copy()
        if loads.any():
            left = self.free - self.needs.T @ loads
            for resource in np.flatnonzero(self.needs[role]):
                np.minimum(room, np.maximum(left[resource], 0) // self.needs[role, resource], out=room)
            for rival in self.conflicts[role]:
                room[loads[rival] > 0] = 0
        return room


class Failure(Enum):
    IMPOSSIBLE = "impossible"
    OUT_OF_BUDGET = "out of budget"


def pack(puzzle: Puzzle, budget: StepAllowance) -> Numbers | Failure:
    """[role, node]. Two greedy orders come first, because they are quick and keep the pods close together."""
    roles, plenty = range(len(puzzle.counts)), puzzle.rooms.sum(1)
    bulk_first = sorted(roles, key=lambda role: plenty[role] / puzzle.counts[role])
    scarce_first = sorted(roles, key=lambda role: plenty[role])
    for order in dict.fromkeys((tuple(bulk_first), tuple(scarce_first))):
        if (loads := _fill_roles(puzzle, order, np.zeros(puzzle.rooms.shape))) is not None:
            return loads
    return _pack_exactly(puzzle, budget) if len(roles) > 1 else Failure.IMPOSSIBLE


def in_fewest(puzzle: Puzzle, loads: Numbers, domains: Indexes, budget: StepAllowance) -> tuple[Puzzle, Numbers]:
    """A packing that minds these domains before all others, if it takes fewer of them than `loads` does."""
    frugal = puzzle._replace(subdomains=[domains, *puzzle.subdomains])
    other = pack(frugal, budget)
    if isinstance(other, Failure) or len(np.unique(domains[other.any(0)])) >= len(np.unique(domains[loads.any(0)])):
        return puzzle, loads
    return frugal, other


def _fill_roles(puzzle: Puzzle, order: Sequence[int], loads: Numbers) -> Numbers | None:
    for role in order:
        room, count = puzzle.room_beside(role, loads), puzzle.counts[role]
        if room.sum() < count:
            return None
        # Join the roles that came before, in the narrowest domains where that is possible.
        if (used := loads.any(0)).any():
            nearby = (np.where(np.isin(ids, ids[used]), room, 0) for ids in reversed(puzzle.subdomains))
            room = next((each for each in (np.where(used, room, 0), *nearby) if each.sum() >= count), room)
        loads[role] = _fill(room, count, puzzle.subdomains)
    return loads


def _fill(room: Numbers, count: float, subdomains: Sequence[Indexes]) -> Numbers:
    """Use few domains of each level: fill the roomiest wholly, and put what is left in the tightest that holds it."""
    if room.sum() == count:
        return room
    loads, nodes = np.zeros(len(room)), np.flatnonzero(room)
    for ids in (*subdomains, None):
        group = np.arange(len(nodes)) if ids is None else _numbered_in_order(ids[nodes])
        totals = np.bincount(group, room[nodes])
        order = np.argsort(-totals, kind="stable")
        left = count - (np.cumsum(totals[order]) - totals[order])
        whole = int(np.argmax(totals[order] >= left))
        count, rest = left[whole], order[whole:]
        able = rest[totals[rest] >= count]
        is_filled = np.zeros(len(totals), bool)
        is_filled[order[:whole]] = True
        loads[nodes[is_filled[group]]] = room[nodes[is_filled[group]]]
        nodes = nodes[group == able[totals[able].argmin()]]
    loads[nodes] = count
    return loads


def _numbered_in_order(ids: Indexes) -> Indexes:
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


def _pack_exactly(puzzle: Puzzle, budget: StepAllowance) -> Numbers | Failure:
    """Dynamic programming over role counts.

    The most numerous role is left out of the state. For each count of the other roles placed so far, the table holds
    the least room that this has cost the numerous one. The puzzle is solved when all the others are placed and enough
    of that room is left, so a leader and a thousand workers need a table of two cells.
    """
    major = int(np.argmax(puzzle.counts))
    minors = [role for role in range(len(puzzle.counts)) if role != major]
    goal = tuple(puzzle.counts[role] for role in minors)
    cost = 1 + math.prod(count + 1 for count in goal) // _CELLS_PER_STEP
    if not budget.spend(cost):
        return Failure.OUT_OF_BUDGET
    slack = puzzle.rooms[major].sum() - puzzle.counts[major]
    tables = [np.full([count + 1 for count in goal], np.inf)]
    tables[0].flat[0] = 0
    visited: list[tuple[int, list[tuple[tuple[int, ...], float]]]] = []
    for node in _useful_nodes(puzzle, minors):
        table, options = tables[-1].copy(), []
        for load, loss in _options(puzzle, node, major, minors):
            if not budget.spend(cost):
                return Failure.OUT_OF_BUDGET
            options.append((load, loss))
            after = table[tuple(slice(n, None) for n in load)]
            np.minimum(after, tables[-1][tuple(slice(size) for size in after.shape)] + loss, out=after)
        tables.append(table)
        visited.append((node, options))
        if table[goal] <= slack:
            break
    else:
        return Failure.IMPOSSIBLE
    loads, state = np.zeros(puzzle.rooms.shape), np.array(goal)
    for (node, options), before, after in zip(reversed(visited), tables[-2::-1], tables[:0:-1], strict=True):
        for load, loss in options:
            if (state >= load).all() and before[tuple(state - load)] + loss == after[tuple(state)]:
                loads[minors, node], state = load, state - load
                break
    solved = _fill_roles(puzzle, [major], loads)
    return Failure.IMPOSSIBLE if solved is None else solved


def _useful_nodes(puzzle: Puzzle, minors: list[int]) -> list[int]:
    """Of nodes that are alike, no more can be used than there are pods to place."""
    most = sum(puzzle.counts[role] for role in minors)
    nodes = np.flatnonzero(puzzle.rooms[minors].any(0))
    seen: dict[bytes, int] = {}
    useful = []
    for node, column in zip(nodes.tolist(), np.vstack([puzzle.rooms, puzzle.free]).T[nodes], strict=True):
        key = column.tobytes()
        seen[key] = seen.get(key, 0) + 1
        if seen[key] <= most:
            useful.append(node)
    return useful


def _options(puzzle: Puzzle, node: int, major: int, minors: list[int]) -> Iterator[tuple[tuple[int, ...], float]]:
    """Each load of the minor roles that fits on the node, the empty one first, and what it costs the major role."""
    needs, rooms = puzzle.needs.tolist(), puzzle.rooms[:, node].tolist()

    def most(role: int, free: list[float], present: set[int]) -> float:
        fitting = (max(left, 0) // need for left, need in zip(free, needs[role], strict=True) if need)
        return 0 if present & puzzle.conflicts[role] else float(min([rooms[role], *fitting]))

    def extend(load: tuple[int, ...], free: list[float], present: set[int]) -> Iterator[tuple[tuple[int, ...], float]]:
        if len(load) == len(minors):
            yield load, rooms[major] - most(major, free, present) if present else 0
            return
        role = minors[len(load)]
        for n in range(int(min(puzzle.counts[role], most(role, free, present))) + 1):
            left = [amount - n * need for amount, need in zip(free, needs[role], strict=True)]
            yield from extend((*load, n), left, present | {role} if n else present)

    return extend((), puzzle.free[:, node].tolist(), set())
