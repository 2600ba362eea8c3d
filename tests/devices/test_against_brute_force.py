"""The short cuts change no answer: the allocator agrees with a search that tries and recounts everything."""

import random
from collections import Counter
from itertools import combinations

import pytest

from moorage.devices import search
from moorage.devices.model import ALL, AllocationError, ConstraintError, Pick, typed_values
from moorage.devices.reasons import why_not
from tests.support.random_devices import allocator_of, matcher, node_of, random_case
from tests.support.seeds import seeds


class BruteForce:
    def __init__(self, claims, devices, counters, held, order):
        self.claims, self.devices, self.counters, self.order = claims, devices, counters, order
        self.held = [pick for pick in held if not pick.option.admin]
        self.requests = [(index, request) for index, claim in enumerate(claims) for request in claim.requests]

    def solve(self):
        for _, request in self.requests:
            for option in request.options:
                if option.count == ALL:
                    self.selected(option)
        return self.meet(0, ())

    def selects(self, option, position):
        verdict = matcher(option, self.devices[position].sort)
        if not isinstance(verdict, bool):
            raise AllocationError(verdict.text)
        return verdict and option.charges(self.devices[position].sort) is not None

    def selected(self, option):
        return [position for position in range(len(self.devices)) if self.selects(option, position)]

    def pick(self, claim, option, position):
        sort = self.devices[position].sort
        return Pick(claim, option, position, option.charges(sort) if sort.shared else None)

    def meet(self, index, picks):
        if index == len(self.requests):
            return picks
        claim, request = self.requests[index]
        for option in request.options:
            tries = self.all(claim, option, picks) if option.count == ALL else self.some(claim, option, picks)
            for extended in tries:
                if (solution := self.meet(index + 1, extended)) is not None:
                    return solution
        return None

    def all(self, claim, option, picks):
        for position in self.selected(option):
            picks = (*picks, self.pick(claim, option, position))
            if self.is_free(picks) and not self.keeps_constraints(picks):
                raise ConstraintError(claim, option.name, position)
            if not (self.is_free(picks) and self.has_room(picks)):
                return
        if self.selected(option):
            yield picks

    def some(self, claim, option, picks, done=0, first=0):
        if done == option.count:
            yield picks
            return
        for rank, position in list(enumerate(self.order))[first:]:
            if not self.in_use(claim, option, position, picks) and self.selects(option, position):
                extended = (*picks, self.pick(claim, option, position))
                if self.is_free(extended) and self.has_room(extended) and self.keeps_constraints(extended):
                    yield from self.some(claim, option, extended, done + 1, rank + 1)

    def in_use(self, claim, option, position, picks):
        own = [pick for pick in picks if pick.position == position and pick.share is None]
        others = [pick for pick in self.held if pick.position == position and pick.share is None]
        return any(pick.claim == claim for pick in own) or (
            not option.admin and any(not pick.option.admin for pick in own + others)
        )

    def has_room(self, picks):
        position = picks[-1].position
        shares = [pick.share for pick in [*self.held, *picks] if pick.share is not None and pick.position == position]
        capacity = self.devices[position].sort.capacity
        return not shares or all(sum(used) <= has.value for has, *used in zip(capacity, *shares, strict=True))

    def is_free(self, picks):
        *before, (claim, option, position, _) = picks
        sort, everything = self.devices[position].sort, [*self.held, *picks]
        if self.in_use(claim, option, position, before) or option.untolerated(sort):
            return False
        drawing = [pick.position for pick in everything if pick.share is None]
        drawing += {pick.position for pick in everything if pick.share is not None}
        drawn = Counter()
        for counter, amount in (draw for each in drawing for draw in self.devices[each].draws):
            drawn[counter] += amount
        return all(amount <= self.counters[counter] for counter, amount in drawn.items())

    def keeps_constraints(self, picks):
        for attribute, distinct, names in self.claims[picks[-1].claim].constraints:
            values = [
                set(typed_values(self.devices[position].sort.attributes.get(attribute, ())))
                for claim, option, position, _ in picks
                if claim == picks[-1].claim and (not names or {option.name, option.name.split("/")[0]} & set(names))
            ]
            if not all(values):
                return False
            if any(a & b for a, b in combinations(values, 2)) if distinct else values and not set.intersection(*values):
                return False
        return True


def outcome(solve, *arguments):
    try:
        return solve(*arguments)
    except AllocationError as error:
        return error.text


def with_lists(devices, rng):
    for sort, _ in devices:
        sort.attributes["gpu.example.com/numa"] = tuple(rng.sample(range(4), rng.randint(1, 2)))


@pytest.mark.parametrize("batch", seeds(3))
def test_the_first_solution_is_that_of_brute_force(batch, monkeypatch):
    met = Counter()
    for seed in range(100 * batch, 100 * batch + 100):
        case, rng = random_case(seed, most_devices=6), random.Random(seed)
        _, devices, usage = node_of(case)
        if seed % 5 == 0:
            with_lists(devices, rng)
        counters, held = usage.counters, []
        for claims in case["pods"]:
            allocator = allocator_of(claims)
            problem = allocator.on(devices)
            order = rng.sample(range(len(devices)), len(devices)) if rng.random() < 0.3 else None
            brute_force = BruteForce(allocator.claims, devices, counters, held, order or range(len(devices)))

            monkeypatch.setattr(search, "FAITHFUL_STEPS", search.MOST_STEPS)
            picks = outcome(problem.solve, usage, order)
            monkeypatch.setattr(search, "FAITHFUL_STEPS", 0)
            hasty = outcome(allocator_of(claims).on(devices).solve, usage, order)

            assert picks == outcome(brute_force.solve), f"seed {seed}"
            assert hasty == picks or isinstance(picks, str), f"seed {seed}"
            met[type(picks)] += 1
            if picks is None:
                assert why_not(allocator, devices, usage, ["a", "b", "c"]).startswith("claim "), f"seed {seed}"
            elif isinstance(picks, tuple):
                held += picks
                usage = problem.after(usage, picks)
    assert min(met[tuple], met[type(None)]) > 40


@pytest.mark.parametrize("batch", seeds(2))
def test_copies_are_as_many_as_brute_force_places_one_after_the_other(batch):
    for seed in range(100 * batch, 100 * batch + 100):
        case = random_case(seed, most_devices=6, most_count=2, most_requests=2)
        _, devices, usage = node_of(case)
        allocator, held, count = allocator_of(case["pods"][0][:2]), [], 0
        while count < 12:
            picks = outcome(BruteForce(allocator.claims, devices, usage.counters, held, range(len(devices))).solve)
            if not isinstance(picks, tuple):
                break
            held, count = [*held, *picks], count + 1

        assert allocator.on(devices).copies(usage, 12) == count, f"seed {seed}"
