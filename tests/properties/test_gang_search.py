"""The gang search against brute force, which shares no code with it."""

import random
from collections import Counter
from itertools import combinations, combinations_with_replacement, permutations, product
from typing import NamedTuple

import numpy as np
import pytest

from moorage.gangs import search
from moorage.gangs.backtracking import StepAllowance
from moorage.gangs.packing import Failure, Puzzle, pack
from tests.engine import gangs as g
from tests.engine.driver import Driver
from tests.properties.churn import sometimes
from tests.support import builders as b
from tests.support.seeds import seeds

NOT_FOUND = "was not found"
CLUSTER_TIER = 4


class Host(NamedTuple):
    name: str
    cpu: int
    memory: int
    zone: str | None
    rack: str | None
    tainted: bool
    disk: str

    def document(self):
        taints = [b.taint("special")] if self.tainted else None
        return g.racked(
            self.name,
            str(self.cpu),
            self.rack,
            self.zone,
            {"disk": self.disk},
            memory=f"{self.memory}Gi",
            taints=taints,
        )


class Role(NamedTuple):
    app: str
    cpu: int
    memory: int
    port: int | None = None
    avoids: str | None = None
    tolerates: bool = False
    disk: str | None = None
    follows: str | None = None
    """The app whose zone it must share."""
    spreads: bool = False

    def document(self, rank, part=None, node=None):
        affinity = b.repelled_by(b.term(self.avoids)) if self.avoids else {}
        affinity |= b.attracted_to(b.term(self.follows, b.ZONE)) if self.follows else {}
        return g.member(
            "g",
            rank,
            str(self.cpu),
            f"{self.memory}Gi",
            labels={"app": self.app} | ({} if part is None else {"part": str(part)}),
            host_port=self.port,
            affinity=affinity,
            tolerations=[{"operator": "Exists"}] if self.tolerates else None,
            nodeSelector=self.disk and {"disk": self.disk},
            topologySpreadConstraints=[b.spread(self.app)] if self.spreads else None,
            nodeName=node and node.name,
        )


def random_hosts(rng, count):
    return [
        Host(
            f"n{number}",
            rng.choice([2, 3, 4, 6, 8]),
            rng.choice([3, 4, 8]),
            rng.choice(["a", "a", "a", "b", "b", None]),
            rng.choice(["r1", "r1", "r1", "r2", "r2", None]),
            rng.random() < 0.12,
            rng.choice(["ssd", "ssd", "hdd"]),
        )
        for number in range(count)
    ]


def random_roles(rng, most=3):
    apps = ["x", "y", "z"][: rng.randint(1, most)]
    return [
        Role(
            app,
            rng.randint(1, 3),
            rng.randint(1, 3),
            sometimes(rng, 0.2, rng.choice([80, 81])),
            sometimes(rng, 0.25, rng.choice(apps)),
            rng.random() < 0.5,
            sometimes(rng, 0.15, "ssd"),
        )
        for app in apps
    ]


def tier_of(hosts):
    first = hosts[0]
    if len(set(hosts)) == 1:
        return 0
    if any(each.zone != first.zone for each in hosts):
        return CLUSTER_TIER
    if first.rack and all(each.rack == first.rack for each in hosts):
        return 1
    return 2 if first.zone else CLUSTER_TIER


def fits(seats):
    """Whether these (role, host) pairs meet every rule that looks at one node."""
    for host in {host for _, host in seats}:
        roles = [role for role, each in seats if each is host]
        if sum(role.cpu for role in roles) > host.cpu or sum(role.memory for role in roles) > host.memory:
            return False
        if any((host.tainted and not role.tolerates) or role.disk not in (None, host.disk) for role in roles):
            return False
        if any(
            one.avoids == other.app or (one.port and one.port == other.port) for one, other in permutations(roles, 2)
        ):
            return False
    return True


def assignments(roles, hosts, placed=()):
    """Every way to add these pods that `fits`. Pods of one role are not told apart."""
    ways = [list(placed)]
    for role, count in Counter(roles).items():
        additions = [[(role, host) for host in some] for some in combinations_with_replacement(hosts, count)]
        ways = [way + more for way in ways for more in additions if fits(way + more)]
    return ways


def tier_of_seats(seats):
    return tier_of([host for _, host in seats])


def decide(hosts, *documents):
    """Each member's host by rank, and what the gang was told."""
    driver = Driver(*(host.document() for host in hosts), *documents)
    driver.run()
    gang, by_name = driver.record("g-0").gang, {host.name: host for host in hosts}
    return {seat.rank: by_name[pod.node] for pod, seat in gang.seats.items() if pod.node}, gang.message


def cases(seed, count=12):
    return (random.Random(f"{seed}/{case}") for case in range(count))


@pytest.mark.parametrize("seed", seeds(25))
def test_a_gang_gets_the_lowest_tier_that_any_assignment_has(seed):
    for rng in cases(seed):
        hosts, kinds = random_hosts(rng, rng.randint(2, 6)), random_roles(rng)
        roles = rng.choices(kinds, k=rng.randint(2, 5))
        mode, limit = rng.choice(["hard", "hard", "soft"]), rng.choice([0, 1, 1, 2, 2, 4])
        placed = [seat for seat in [(roles[0], rng.choice(hosts))] if rng.random() < 0.3 and fits([seat])]
        pods = [
            role.document(rank, node=placed[0][1] if rank < len(placed) else None) for rank, role in enumerate(roles)
        ]
        tiers = map(tier_of_seats, assignments(roles[len(placed) :], hosts, placed))
        lowest = min((tier for tier in tiers if mode == "soft" or tier <= limit), default=None)
        group = g.pod_group("g", len(roles), networkTopology=g.within(limit, mode))

        found, message = decide(hosts, group, *pods)

        if lowest is None:
            assert len(found) == len(placed)
        else:
            assert len(found) == len(roles), message
            assert fits([(roles[rank], host) for rank, host in found.items()])
            assert tier_of(list(found.values())) == lowest
        assert decide(rng.sample(hosts, len(hosts)), group, *pods) == (found, message), "the nodes' order matters"


@pytest.mark.parametrize("seed", seeds(15))
def test_a_minimum_is_placed_if_any_choice_of_members_fits(seed):
    for rng in cases(seed):
        hosts, roles = random_hosts(rng, rng.randint(1, 4)), rng.choices(random_roles(rng), k=rng.randint(3, 6))
        minimum, limit = rng.randint(2, len(roles) - 1), rng.choice([0, 1, 2, 4])
        group = g.pod_group("g", minimum, networkTopology=g.within(limit))
        choices = {tuple(sorted(some, key=lambda role: role.app)) for some in combinations(roles, minimum)}
        possible = any(tier_of_seats(way) <= limit for some in choices for way in assignments(some, hosts))

        found, message = decide(hosts, group, *(role.document(rank) for rank, role in enumerate(roles)))

        assert len(found) >= minimum if possible else not found, message
        if found:
            assert fits([(roles[rank], host) for rank, host in found.items()])
            assert tier_of(list(found.values())) <= limit


@pytest.mark.parametrize("seed", seeds(15))
def test_identical_subgroups_each_keep_to_their_tier_within_the_gangs_lowest(seed):
    for rng in cases(seed, 8):
        hosts, [role] = random_hosts(rng, rng.randint(3, 6)), random_roles(rng, 1)
        size, number, inner = 2, rng.randint(2, 3), rng.choice([0, 1, 1])
        places = [way for way in assignments([role] * size, hosts) if tier_of_seats(way) <= inner]
        ways = ([seat for way in some for seat in way] for some in combinations_with_replacement(places, number))
        lowest = min((tier_of_seats(way) for way in ways if fits(way)), default=None)
        policy = g.subgroups(size, inner)
        group = g.pod_group("g", size * number, networkTopology=g.within(1, "soft"), subGroupPolicy=policy)

        found, message = decide(hosts, group, *(role.document(rank, rank // size) for rank in range(size * number)))

        assert (tier_of(list(found.values())) if found else None) == lowest, message
        assert NOT_FOUND not in message
        assert fits([(role, host) for host in found.values()])
        assert all(tier_of([found[rank], found[rank + 1]]) <= inner for rank in range(0, len(found), size))


def can_arrive_in_some_order(seats, hosts):
    """Affinity and spreading are judged as each pod arrives."""

    def may_arrive(role, host, earlier):
        if (role.follows or role.spreads) and not host.zone:
            return False
        wanted = {each.zone for other, each in earlier if other.app == role.follows and each.zone}
        if role.follows and host.zone not in wanted and (wanted or role.follows != role.app):
            return False
        counts = Counter(each.zone for other, each in earlier if other.app == role.app)
        return not role.spreads or counts[host.zone] == min(counts[each.zone] for each in hosts if each.zone)

    orders = set(permutations(seats))
    return any(all(may_arrive(*seat, order[:index]) for index, seat in enumerate(order)) for order in orders)


@pytest.mark.parametrize("seed", seeds(15))
def test_rules_across_nodes_are_kept_and_never_wrongly_called_impossible(seed):
    for rng in cases(seed, 8):
        hosts = random_hosts(rng, rng.randint(2, 4))
        kinds = [
            role._replace(disk=None, follows=sometimes(rng, 0.4, rng.choice("xy")), spreads=rng.random() < 0.4)
            for role in random_roles(rng, 2)
        ]
        roles, limit = rng.choices(kinds, k=rng.randint(2, 4)), rng.choice([1, 2, 4, 4])
        group = g.pod_group("g", len(roles), networkTopology=g.within(limit))

        found, message = decide(hosts, group, *(role.document(rank) for rank, role in enumerate(roles)))

        if found:
            seats = [(role, found[rank]) for rank, role in enumerate(roles)]
            assert fits(seats)
            assert tier_of_seats(seats) <= limit
            assert can_arrive_in_some_order(seats, hosts)
        elif NOT_FOUND not in message:
            ways = (way for way in assignments(roles, hosts) if tier_of_seats(way) <= limit)
            assert not any(can_arrive_in_some_order(way, hosts) for way in ways), message


def is_packing(puzzle, loads):
    return (
        (loads <= puzzle.rooms).all()
        and (puzzle.needs.T @ loads <= puzzle.free).all()
        and not any(
            (loads[one] * loads[other]).any() for one, rivals in enumerate(puzzle.conflicts) for other in rivals
        )
    )


@pytest.mark.parametrize("seed", seeds(15))
def test_packing_finds_loads_exactly_when_there_are_some(seed):
    for rng in cases(seed, 20):
        nodes, counts = rng.randint(1, 4), [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        needs = np.array([[rng.randint(1, 4), rng.randint(0, 3)] for _ in counts], float)
        free = np.array([[rng.randint(2, 10) for _ in range(nodes)] for _ in range(2)], float)
        caps = np.array([rng.choices([0, 1, 9, 9, 9, 9], k=nodes) for _ in counts])
        rooms = np.minimum(caps, [(free[need > 0] // need[need > 0, None]).min(0) for need in needs])
        conflicts = [set() for _ in counts]
        if len(counts) > 1 and rng.random() < 0.3:
            conflicts[:2] = {1}, {0}
        puzzle = Puzzle(counts, needs, rooms, free, conflicts, [np.array(rng.choices([0, 1], k=nodes))])
        spreads = [
            [np.bincount(some, minlength=nodes) for some in combinations_with_replacement(np.flatnonzero(room), count)]
            for room, count in zip(rooms, counts, strict=True)
        ]

        loads = pack(puzzle, StepAllowance(10_000))

        if isinstance(loads, Failure):
            assert loads is Failure.IMPOSSIBLE
            assert not any(is_packing(puzzle, np.array(each)) for each in product(*spreads))
        else:
            assert loads.sum(1).tolist() == counts
            assert is_packing(puzzle, loads)


def test_more_roles_than_any_table_could_hold_are_out_of_budget():
    roles = 1100
    puzzle = Puzzle([1] * roles, np.ones((roles, 1)), np.ones((roles, 1)), np.ones((1, 1)), [set()] * roles, [])
    assert pack(puzzle, StepAllowance(10_000)) is Failure.OUT_OF_BUDGET


@pytest.mark.parametrize(("steps", "verdict"), [(1, NOT_FOUND), (search.STEPS, "too scattered")])
def test_only_a_search_that_finished_says_impossible(monkeypatch, steps, verdict):
    monkeypatch.setattr(search, "STEPS", steps)
    hosts = [Host(f"n{number}", 5, 8, "a", "r1", False, "ssd") for number in range(3)]
    roles = [Role("x", 4, 1)] * 2 + [Role("y", 3, 1)] * 2
    found, message = decide(hosts, g.pod_group("g", 4), *(role.document(rank) for rank, role in enumerate(roles)))
    assert not found
    assert verdict in message
